// How a checkpoint wants its texts prepared.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { invalid } from "../common/stator-error.js";
import { Config, parseConfigFile } from "../model/config-fields.js";
import { PROMPTS_FILE, TRANSFORMER_FILE } from "../model/sentence-modules.js";

export interface TextSpec {
  maxTokens: number;
  lowerCase: boolean;
  prompts: Record<string, string>;
  defaultPromptName: string | undefined;
  /** Whether the files ask for the chat template around each input. */
  usesTemplate: boolean;
  templateVariables: Record<string, unknown>;
}

/** `longest` is the most that the model itself takes. */
export async function readTextSpec(directory: string, longest: number): Promise<TextSpec> {
  const tokenizerLimit = await parseOptionalFile(directory, "tokenizer_config.json", (config) => {
    config.requireNeutral({ truncation_side: "right" });
    return config.positive("model_max_length", longest);
  });
  return {
    ...(await parseOptionalFile(directory, PROMPTS_FILE, parsePrompts)),
    ...(await parseOptionalFile(directory, TRANSFORMER_FILE, (config) => ({
      maxTokens: Math.min(longest, config.size("max_seq_length", Math.min(longest, tokenizerLimit))),
      ...parseTransformer(config),
    }))),
  };
}

/** A file that the checkpoint lacks reads as an empty one. */
export async function parseOptionalFile<T>(directory: string, file: string, parse: (config: Config) => T): Promise<T> {
  return existsSync(join(directory, file)) ? parseConfigFile(directory, file, parse) : parse(new Config({}));
}

function parsePrompts(config: Config): Pick<TextSpec, "prompts" | "defaultPromptName"> {
  const prompts = config.section("prompts", ({ values }) =>
    Object.entries(values).map(([name, prompt]): [string, string] => {
      if (prompt !== null && typeof prompt !== "string") throw invalid(name, "must be a string", prompt);
      return [name, prompt ?? ""];
    }),
  );
  const names = prompts.map(([name]) => name);
  const hasDefault = config.values.default_prompt_name != null;
  return {
    prompts: Object.fromEntries(prompts),
    defaultPromptName: hasDefault ? config.choice("default_prompt_name", names) : undefined,
  };
}

function parseTransformer(config: Config): Pick<TextSpec, "lowerCase" | "usesTemplate" | "templateVariables"> {
  config.requireNeutral({ query_length: null, document_length: null, query_expansion: null });
  config.choice(
    "transformer_task",
    ["feature-extraction", "sequence-classification", "text-generation"],
    "feature-extraction",
  );
  for (const field of ["tokenizer_args", "processor_kwargs", "config_args", "config_kwargs"]) {
    config.section(field, (overrides) => requireOnly(overrides, "trust_remote_code"));
  }
  return {
    lowerCase: config.flag("do_lower_case"),
    usesTemplate: config.section("modality_config", (modalities) => {
      modalities.section("message", (message) => message.requireNeutral({ format: "flat" }));
      modalities.section("text", (text) =>
        text.choice("method_output_name", ["last_hidden_state", "logits"], "logits"),
      );
      return "message" in modalities.values;
    }),
    templateVariables: config.section("processing_kwargs", (processing) => {
      requireOnly(processing, "chat_template");
      return processing.section("chat_template", ({ values }) => values);
    }),
  };
}

function requireOnly(config: Config, allowed: string): void {
  for (const field of Object.keys(config.values)) if (field !== allowed) config.requireNeutral({ [field]: null });
}
