import type { Constraint } from "../../../gen/stator/v1/generate_pb.js";
import type { Form } from "../../grammar/constraint-grammar.js";
import { SharedCompiler } from "../../grammar/shared-compiler.js";

const CACHED_BYTES = 64 * 1024 * 1024;

/**
 * Makes llama-server's `grammar` from a constraint. Its own converter of schemas is not used: that skips keywords, and
 * some schemas end the server, hang it, or are dropped with no error.
 */
export class GbnfCompiler extends SharedCompiler<string> {
  constructor() {
    super(({ length }) => length, { cachedBytes: CACHED_BYTES });
  }

  async grammarOf({ form, afterTokenId }: Constraint, signal: AbortSignal): Promise<string> {
    const token = `<[${afterTokenId}]>`;
    // A rule for tokens takes none that ends inside a character, so a class lets those through.
    const wait = afterTokenId === undefined ? "" : `(!${token} | [^\\x00-\\x7f])* ${token} `;
    return `root ::= ${wait}answer\n${await this.compile(form, signal)}`;
  }

  protected build(_: string, form: Form, signal: AbortSignal): Promise<string> {
    return this.onThread(signal, (thread) => thread.call("toGbnf", form));
  }
}
