const LEAP_YEAR = String.raw`\d\d(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00`;
const MONTH_AND_DAY = String.raw`(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31`;
const DATE = String.raw`(?!0000)(?:\d{4}-(?:${MONTH_AND_DAY})|(?:${LEAP_YEAR})-02-29)`;
const CLOCK = String.raw`(?:[01]\d|2[0-3]):[0-5]\d`;
const TIME = String.raw`${CLOCK}:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-]${CLOCK})`;
const HOURS = String.raw`T(?:\d+H(?:\d+M(?:\d+S)?)?|\d+M(?:\d+S)?|\d+S)`;
const DAYS = String.raw`\d+Y(?:\d+M(?:\d+D)?)?|\d+M(?:\d+D)?|\d+D`;
const OCTET = String.raw`(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`;
const LABEL = "[a-zA-Z0-9]+(?:-[a-zA-Z0-9]+)*";
const DOMAIN = String.raw`(?:${LABEL}\.)+[a-zA-Z]{2,}`;
const URI_CHARACTER = String.raw`(?:[\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})`;
const HOST = String.raw`(?:${DOMAIN}|localhost)(?::[1-9]\d{0,3})?`;
const URI = `[a-z][a-z0-9]*://${HOST}(?:[/?]${URI_CHARACTER}*)?(?:#${URI_CHARACTER}*)?`;
const GROUP = "[0-9a-f]{1,4}";

function uuid(version: string, variant: string): string {
  return `[0-9a-f]{8}-[0-9a-f]{4}-${version}[0-9a-f]{3}-${variant}[0-9a-f]{3}-[0-9a-f]{12}`;
}

/** Up to `most` groups of an IPv6 address. */
function groups(most: number): string {
  return most === 0 ? "" : `(?:${GROUP}(?::${GROUP}){0,${most - 1}})?`;
}

const SHORT_IPV6 = Array.from({ length: 8 }, (_, before) => `${groups(before)}::${groups(7 - before)}`);
const IPV6 = [`${GROUP}(?::${GROUP}){7}`, ...SHORT_IPV6].join("|");
const IPV4 = String.raw`${OCTET}(?:\.${OCTET}){3}`;

/** Each matches the usual way to write its format, which is not always every way. */
export const FORMAT_PATTERNS: ReadonlyMap<string, string> = new Map(
  Object.entries({
    date: DATE,
    time: TIME,
    "date-time": `${DATE}T${TIME}`,
    duration: String.raw`P(?:(?:${DAYS})(?:${HOURS})?|${HOURS}|\d+W)`,
    email: String.raw`[\w+-]+(?:\.[\w+-]+)*@${DOMAIN}`,
    hostname: String.raw`${LABEL}(?:\.${LABEL})*`,
    ipv4: IPV4,
    ipv6: IPV6,
    ipvanyaddress: `${IPV4}|${IPV6}`,
    uri: URI,
    "uri-reference": String.raw`${URI}|/(?:\w${URI_CHARACTER}*)?`,
    uuid: uuid("[0-9a-f]", "[0-9a-f]"),
    ...Object.fromEntries([..."1345678"].map((version) => [`uuid${version}`, uuid(version, "[89ab]")])),
  }).map(([format, pattern]) => [format, `^(?:${pattern})$`]),
);

/** A host name may be longer, but one of its labels may not. */
export const MAX_HOSTNAME_LENGTH = 63;
