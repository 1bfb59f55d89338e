// A whole worker. Start `stator gateway`, run this file, then: stator chat --model reverser hello there
import { connect, ModelInput } from "stator-mesh";

const mesh = connect({ join: process.argv[2] ?? "127.0.0.1:7000" });

const service = await mesh.serve(
  "dyn://dynamo.reverser.generate",
  async function* ({ input }) {
    const prompt = input.case === "chat" ? input.value.messages.at(-1).content : input.value;
    for (const word of prompt.split(" ").reverse()) yield { text: `${word} ` };
  },
  { model: { name: "reverser", input: ModelInput.TEXT } },
);

for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => service.drain());
await service.closed;
await mesh.close();
