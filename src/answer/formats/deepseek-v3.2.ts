import type { CallFormat } from "../call-format.js";

/** A tag for each argument, which says whether it is a string, as DeepSeek V3.2 writes. */
export const DEEPSEEK_V3_2: CallFormat = {
  name: "deepseek-v3.2",
  section: { open: "<｜DSML｜function_calls>\n", close: "\n</｜DSML｜function_calls>" },
  open: `<｜DSML｜invoke name="{name}">\n`,
  close: "</｜DSML｜invoke>",
  separator: "\n",
  body: {
    kind: "tags",
    open: `<｜DSML｜parameter name="{key}" string="false">`,
    stringOpen: `<｜DSML｜parameter name="{key}" string="true">`,
    close: "</｜DSML｜parameter>\n",
  },
};
