const MAX_LENGTH = 255;
/** Windows reads a backslash as a separator, and a colon as a drive or a stream. */
const FORBIDDEN = /[\\:\p{Cc}]/u;

/** Whether `path`, joined onto a folder, names something inside that folder on every platform. */
export function isContainedPath(path: string): boolean {
  if (path.length > MAX_LENGTH || FORBIDDEN.test(path)) return false;
  // Windows also drops trailing dots and spaces, so ".. " is as bad as "..".
  return path.split("/").every((segment) => !/^[. ]*$/.test(segment));
}
