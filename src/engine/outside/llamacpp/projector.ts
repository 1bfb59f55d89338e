import { readdir } from "node:fs/promises";
import { basename, dirname, join } from "node:path";

/** What may follow a model's name in the name of its file: a quantization, and the number of a part. */
const ENDING = /([-._](UD-)?(I?Q\d\w*|B?F16|F32))?(-\d{5}-of-\d{5})?\.gguf$/i;
const MARK = /^mmproj[-._]|[-._]mmproj/i;

const modelOf = (file: string): string => file.replace(MARK, "").replace(ENDING, "").toLowerCase();

/** The file beside a model's that has its vision encoder: the same name with "mmproj" in it, in any quantization. */
export async function findProjector(path: string): Promise<string | undefined> {
  const files = await readdir(dirname(path)).catch(() => []);
  const model = modelOf(basename(path));
  const found = files.sort().find((file) => MARK.test(file) && ENDING.test(file) && modelOf(file) === model);
  return found && join(dirname(path), found);
}
