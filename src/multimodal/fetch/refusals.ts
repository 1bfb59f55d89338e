import { Code, StatorError } from "../../common/stator-error.js";

/** It takes no cause, since a lower layer's error may quote a URL's secrets or a response, and causes are logged. */
export function refusal(message: string): StatorError {
  return new StatorError(Code.InvalidArgument, message);
}

export function tooLarge(maxBytes: number): StatorError {
  return refusal(`The media file is larger than the limit of ${maxBytes} bytes, which --media-max-bytes sets.`);
}
