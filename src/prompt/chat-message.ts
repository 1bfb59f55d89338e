/** Marks a message whose empty content stands for null. Templates cannot see a symbol. */
export const NULL_CONTENT = Symbol("null content");

/** A message as templates know it. */
export interface ChatMessage {
  role: string;
  /** Parts are for the templates of multimodal models. */
  content: string | readonly { type: string; text?: string }[];
  name?: string;
  reasoning_content?: string;
  /** The same, under the name that gpt-oss reads. */
  thinking?: string;
  tool_calls?: readonly TemplateCall[];
  tool_call_id?: string;
  [NULL_CONTENT]?: true;
}

export interface TemplateCall {
  id: string;
  type: "function";
  function: { name: string; arguments: object | string };
}
