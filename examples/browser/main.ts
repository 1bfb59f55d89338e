import { ConnectError, createClient } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { FinishReason, GenerateService } from "./gen/stator/v1/generate_pb.js";

const gateway = document.querySelector<HTMLInputElement>("#gateway")!;
const question = document.querySelector<HTMLInputElement>("#question")!;
const askButton = document.querySelector<HTMLButtonElement>("#ask")!;
const stopButton = document.querySelector<HTMLButtonElement>("#stop")!;
const answer = document.querySelector("#answer")!;
const status = document.querySelector("#status")!;

async function ask(signal: AbortSignal): Promise<void> {
  // createGrpcWebTransport works too. A browser cannot stream a request, so the call is GenerateOne.
  const client = createClient(GenerateService, createConnectTransport({ baseUrl: gateway.value }));
  const input = { case: "chat" as const, value: { messages: [{ role: "user", content: question.value }] } };
  const start = { input, maxTokens: 256, sampling: { temperature: 0 } };
  for await (const { output } of client.generateOne({ start }, { signal })) {
    // A string is appended as text, so nothing that the model writes becomes markup.
    answer.append(output?.text ?? "");
    const finish = output?.finish;
    if (finish) status.textContent = `${FinishReason[finish.reason]} after ${finish.usage?.completionTokens} tokens`;
  }
}

function showBusy(busy: boolean): void {
  askButton.disabled = busy;
  stopButton.disabled = !busy;
}

document.querySelector("form")!.addEventListener("submit", async (event) => {
  event.preventDefault();
  const call = new AbortController();
  stopButton.onclick = () => call.abort();
  answer.textContent = "";
  status.textContent = "";
  showBusy(true);
  try {
    await ask(call.signal);
  } catch (error) {
    status.textContent = call.signal.aborted ? "Stopped" : ConnectError.from(error).message;
  } finally {
    showBusy(false);
  }
});
