import type { Picture } from "./conversation.js";
import { h } from "./dom.js";
import { number } from "./format.js";

const MIB = 1024 * 1024;
/** A picture is sent again with every later message, and kept in the tab's storage. */
const SHRINK_ABOVE_BYTES = MIB / 2;
const SHRUNK_SIDE = 1536;
const MAX_BYTES = 8 * MIB;
/** Browsers draw these. Any other, such as a phone's HEIC, is left to the gateway. */
const DRAWN = /^data:image\/(png|jpeg|gif|webp|avif|bmp);/;

/** Throws a sentence for the user. */
export async function readPicture(file: File): Promise<Picture> {
  const { name } = file;
  // Windows gives a HEIC file no type.
  if (!file.type.startsWith("image/") && !/\.hei[cf]$/i.test(name)) throw new Error(`${name} is not a picture.`);
  const sent = (file.size > SHRINK_ABOVE_BYTES && (await shrink(file))) || file;
  if (sent.size > MAX_BYTES)
    throw new Error(`${name} has ${number(sent.size / MIB)} MiB, and a picture may have ${MAX_BYTES / MIB}.`);
  const url = await new Promise<string>((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result as string);
    reader.onerror = () => reject(new Error(`${name} cannot be read.`));
    reader.readAsDataURL(new Blob([sent], { type: sent.type || "image/heic" }));
  });
  return { name, url };
}

export function pictureView({ name, url }: Picture): HTMLElement {
  if (DRAWN.test(url)) return h("img", { class: "picture", src: url, alt: name });
  return h("span", { class: "picture caption" }, url ? name : `${name} was too large to keep over the reload`);
}

/** Undefined if the browser cannot decode it. */
async function shrink(file: File): Promise<Blob | undefined> {
  const bitmap = await createImageBitmap(file).catch(() => undefined);
  if (!bitmap) return undefined;
  const scale = Math.min(SHRUNK_SIDE / Math.max(bitmap.width, bitmap.height), 1);
  const [width, height] = [Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale)];
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext("2d")!;
  // JPEG has no transparency, and would make it black.
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.88 });
}
