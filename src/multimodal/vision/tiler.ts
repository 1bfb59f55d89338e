import { setImmediate } from "node:timers/promises";
import type { Piece, PreparedMedia, RgbImage } from "../media.js";
import type { Preprocessing } from "./preprocessing.js";
import { type Region, resize, type Size } from "./resize.js";
import { tokensPerTile } from "./vision-architecture.js";
import type { VisionModel } from "./vision-model.js";

export const PLACEHOLDER = "<image>";
/** Idefics3 puts this before each tile, and after the last. */
const TILE_BOUNDARY = "<fake_token_around_image>";
const WHOLE_PICTURE = "<global-img>";

/** Turns pixels into tiles and the text that stands for them, as the checkpoint's processor in `transformers` does. */
export class Tiler {
  readonly #preprocessing: Preprocessing;
  readonly #tileSize: number;
  readonly #placeholders: string;

  constructor({ architecture, preprocessing }: VisionModel) {
    this.#preprocessing = preprocessing;
    this.#tileSize = architecture.tower.tileSize;
    this.#placeholders = PLACEHOLDER.repeat(tokensPerTile(architecture));
  }

  /** A picture as a grid of tiles followed by an overview, or as one tile if it fits or the family has no grid. */
  async split(image: RgbImage, imageEdge: number | undefined, signal: AbortSignal): Promise<PreparedMedia> {
    const { framing, filter } = this.#preprocessing;
    if (framing.type !== "grid") return this.whole(image, signal);
    const tile = this.#tileSize;
    const holdingEdge = Math.ceil(Math.max(image.width, image.height) / tile) * tile;
    const edge = imageEdge ?? Math.min(holdingEdge, framing.longestEdge);
    const scaled = await resize(image, withLongestEdge(image, edge), filter, signal);
    const { rows, columns } = gridOf(scaled, tile);
    if (!framing.splits || rows * columns === 1) return this.whole(scaled, signal);

    const grid = await resize(scaled, { width: columns * tile, height: rows * tile }, filter, signal);
    const pieces: Piece[] = [];
    let text = "";
    for (let row = 0; row < rows; row++) {
      for (let column = 0; column < columns; column++) {
        pieces.push(this.#normalize(grid, column * tile, row * tile));
        text += `${TILE_BOUNDARY}<row_${row + 1}_col_${column + 1}>${this.#placeholders}`;
        await setImmediate();
      }
      text += "\n";
    }
    const overview = await this.whole(grid, signal);
    return { pieces: [...pieces, ...overview.pieces], text: `${text}\n${overview.text}` };
  }

  /** A picture as one tile. */
  async whole(image: RgbImage, signal: AbortSignal): Promise<PreparedMedia> {
    const { framing, filter } = this.#preprocessing;
    const tile = this.#tileSize;
    const size =
      framing.type === "crop" ? withShortestEdge(image, framing.shortestEdge) : { width: tile, height: tile };
    const pixels = await resize(image, size, filter, signal, middleOf(size, tile));
    const text =
      framing.type === "grid"
        ? `${TILE_BOUNDARY}${WHOLE_PICTURE}${this.#placeholders}${TILE_BOUNDARY}`
        : this.#placeholders;
    return { pieces: [this.#normalize(pixels, 0, 0)], text };
  }

  /** The tile at this corner, a channel at a time. */
  #normalize({ width, data }: RgbImage, left: number, top: number): Piece {
    const { scale, mean, deviation } = this.#preprocessing;
    const tile = this.#tileSize;
    const values = new Float32Array(3 * tile * tile);
    for (let channel = 0, filled = 0; channel < 3; channel++) {
      const levels = Float32Array.from(
        { length: 256 },
        (_, level) => (level * scale - mean[channel]!) / deviation[channel]!,
      );
      for (let y = top; y < top + tile; y++) {
        for (let x = left; x < left + tile; x++) values[filled++] = levels[data[3 * (y * width + x) + channel]!]!;
      }
    }
    return { values };
  }
}

/** The shorter side is made even. This and `gridOf` keep the processor's order of operations, which decides rounding. */
function withLongestEdge({ width, height }: Size, edge: number): Size {
  const ratio = width / height;
  const even = (side: number): number => Math.max(Math.ceil(Math.floor(side) / 2) * 2, 1);
  return width >= height ? { width: edge, height: even(edge / ratio) } : { width: even(edge * ratio), height: edge };
}

function gridOf({ width, height }: Size, tile: number): { rows: number; columns: number } {
  const ratio = width / height;
  const tilesIn = (side: number): number => Math.max(Math.ceil(Math.floor(side) / tile), 1);
  return width >= height
    ? { columns: tilesIn(width), rows: tilesIn((tilesIn(width) * tile) / ratio) }
    : { rows: tilesIn(height), columns: tilesIn(tilesIn(height) * tile * ratio) };
}

function withShortestEdge({ width, height }: Size, edge: number): Size {
  const shorter = Math.min(width, height);
  return { width: Math.floor((edge * width) / shorter), height: Math.floor((edge * height) / shorter) };
}

function middleOf({ width, height }: Size, side: number): Region {
  return { left: Math.floor((width - side) / 2), top: Math.floor((height - side) / 2), width: side, height: side };
}
