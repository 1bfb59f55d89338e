const HEADER_BYTES = 44;
/** Of a WAV file of 16-bit mono samples at 16 kHz, with its two sizes left at 0. */
const HEADER = "524946460000000057415645666d74201000000001000100803e0000007d0000020010006461746100000000";
const BYTES_PER_MS = 32;

/** The plainest WAV file, so that any decoder takes it. */
export function silentWav(lengthMs: number): Buffer {
  const file = Buffer.alloc(HEADER_BYTES + BYTES_PER_MS * lengthMs);
  file.write(HEADER, "hex");
  file.writeUInt32LE(file.length - 8, 4);
  file.writeUInt32LE(file.length - HEADER_BYTES, HEADER_BYTES - 4);
  return file;
}
