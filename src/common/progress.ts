/** How far a slow job has come, in bytes. The last report of a task has `done === total`. */
export interface Progress {
  /** For example "Downloading Qwen/Qwen3-0.6B: model.safetensors". */
  task: string;
  done: number;
  total: number;
  /** A sentence that says why the task is held up. */
  notice?: string;
}

export type ProgressListener = (progress: Progress) => void;
