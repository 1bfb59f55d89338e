import sharp from "sharp";

const SHAPES = {
  circle: '<circle cx="128" cy="128" r="90"/>',
  square: '<rect x="48" y="48" width="160" height="160"/>',
};

export function draw(colour: string, shape: keyof typeof SHAPES) {
  const svg = `<svg width="256" height="256"><rect width="256" height="256" fill="white"/><g fill="${colour}">${SHAPES[shape]}</g></svg>`;
  return sharp(Buffer.from(svg)).removeAlpha();
}

export const dataUrl = (bytes: Uint8Array) =>
  `data:application/octet-stream;base64,${Buffer.from(bytes).toString("base64")}`;

/** A user message of media parts, each a type and a URL, and then a question. */
export function asking(question: string, ...files: [type: string, url: string][]) {
  const parts = files.map(([type, url]) => ({ type, [type]: { url } }));
  return { role: "user", content: [...parts, { type: "text", text: question }] };
}
