import { randomBytes } from "node:crypto";
import { Command } from "commander";
import sharp from "sharp";
import { median, parseCount, printTable } from "./support/command-line.js";
import { withMesh } from "./support/with-mesh.js";

const options = new Command("bench/follow-up.ts")
  .description("Times the first token of a question on a new picture, and of a second question on the same one.")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolVLM-256M-Instruct")
  .option("--edge <pixels>", "the side of each picture", parseCount, 512)
  .option("--rounds <count>", "pictures behind each median", parseCount, 5)
  .parse()
  .opts<{ model: string; edge: number; rounds: number }>();

async function newPicture(): Promise<string> {
  const noise = sharp(randomBytes(8 * 8 * 3), { raw: { width: 8, height: 8, channels: 3 } });
  return `data:image/jpeg;base64,${(await noise.resize(options.edge).jpeg().toBuffer()).toString("base64")}`;
}

async function timeFirstToken(url: string, picture: string, text: string): Promise<number> {
  const content = [
    { type: "image_url", image_url: { url: picture } },
    { type: "text", text },
  ];
  const body = JSON.stringify({ messages: [{ role: "user", content }], max_tokens: 1 });
  const start = performance.now();
  const response = await fetch(`${url}/v1/chat/completions`, { method: "POST", body });
  if (!response.ok) throw new Error(await response.text());
  return performance.now() - start;
}

await withMesh(["--model", options.model], async (url) => {
  const [first, second] = [[], []] as [number[], number[]];
  for (let round = 0; round < options.rounds; round++) {
    const picture = await newPicture();
    first.push(await timeFirstToken(url, picture, "Describe the picture."));
    second.push(await timeFirstToken(url, picture, "Which colour is there most of?"));
  }
  const times = [median(first), median(second)] as const;
  printTable(
    ["First question, ms", "Second, ms", "Times sooner"],
    [[...times.map((time) => time.toFixed(0)), (times[0] / times[1]).toFixed(1)]],
  );
});
