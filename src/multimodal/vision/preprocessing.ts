import { existsSync } from "node:fs";
import { join } from "node:path";
import { isJsonObject } from "../../common/json.js";
import { invalid } from "../../common/stator-error.js";
import { type Config, parseConfigFile, unsupported } from "../../model/config-fields.js";
import type { Filter } from "./resize.js";
import type { VisionArchitecture } from "./vision-architecture.js";

/** How a picture becomes tiles. */
export type Framing =
  /** Idefics3: scaled so that its longer side is at most `longestEdge`, then cut into a grid if `splits`. */
  | { type: "grid"; longestEdge: number; splits: boolean }
  /** CLIP: scaled so that its shorter side is `shortestEdge`, then cropped to the middle tile. */
  | { type: "crop"; shortestEdge: number }
  /** SigLIP: stretched to one tile. */
  | { type: "stretch" };

/** Every setting of a checkpoint's image processor that changes a tile, with defaults filled in. */
export interface Preprocessing {
  framing: Framing;
  filter: Filter;
  /** A channel's 8-bit level becomes `(level * scale - mean) / deviation`. */
  scale: number;
  mean: number[];
  deviation: number[];
}

/** Idefics3's processor never makes a picture larger than this, whatever it is asked. */
export const MAX_EDGE = 4096;

/** By Pillow's numbers for them. */
const FILTERS = { 1: "lanczos", 2: "bilinear", 3: "bicubic" } as const;
const SYMMETRIC_LEVELS = { image_mean: 0.5, image_std: 0.5 };
const IDEFICS3_DEFAULTS = {
  ...SYMMETRIC_LEVELS,
  resample: 1,
  size: { longest_edge: 1456 },
  max_image_size: { longest_edge: 364 },
};
const SIGLIP_DEFAULTS = { ...SYMMETRIC_LEVELS, resample: 3, size: { height: 224, width: 224 }, do_center_crop: false };
const CLIP_DEFAULTS = {
  image_mean: [0.48145466, 0.4578275, 0.40821073],
  image_std: [0.26862954, 0.26130258, 0.27577711],
  resample: 3,
  size: 224,
  crop_size: 224,
  do_center_crop: true,
};

/** `transformers` 4 writes `preprocessor_config.json`; version 5 nests the same in `processor_config.json`. */
export async function readPreprocessing(directory: string, architecture: VisionArchitecture): Promise<Preprocessing> {
  const parse = (config: Config): Preprocessing => parsePreprocessing(config, architecture);
  const nested =
    existsSync(join(directory, "processor_config.json")) &&
    (await parseConfigFile(directory, "processor_config.json", (config) =>
      config.values.image_processor == null ? undefined : config.section("image_processor", parse),
    ));
  return nested || parseConfigFile(directory, "preprocessor_config.json", parse);
}

function parsePreprocessing(own: Config, { tower, projector }: VisionArchitecture): Preprocessing {
  const isIdefics3 = projector.family === "idefics3";
  const isSiglip = String(own.values.image_processor_type).startsWith("Siglip");
  const config = own.withDefaults(isIdefics3 ? IDEFICS3_DEFAULTS : isSiglip ? SIGLIP_DEFAULTS : CLIP_DEFAULTS);
  config.requireNeutral({ do_resize: true, do_rescale: true, do_normalize: true });
  const deviation = perChannel(config, "image_std");
  if (deviation.includes(0)) throw invalid("image_std", "must not hold 0", config.values.image_std);
  return {
    framing: isIdefics3 ? parseGrid(config, tower.tileSize) : parseSingleTile(config, tower.tileSize),
    filter: FILTERS[config.choice("resample", [1, 2, 3])],
    scale: config.positive("rescale_factor", 1 / 255),
    mean: perChannel(config, "image_mean"),
    deviation,
  };
}

function parseGrid(config: Config, tileSize: number): Framing {
  config.section("max_image_size", (section) => section.choice("longest_edge", [tileSize]));
  const longestEdge = config.section("size", (section) => section.size("longest_edge", undefined, MAX_EDGE));
  return { type: "grid", longestEdge, splits: config.flag("do_image_splitting", true) };
}

function parseSingleTile(config: Config, tileSize: number): Framing {
  config.requireNeutral({ do_pad: false });
  const isTile = (value: unknown): boolean =>
    isJsonObject(value) && value.width === tileSize && value.height === tileSize;
  const remedy = `it must give the tower's tile of ${tileSize} by ${tileSize} pixels`;
  const crops = config.flag("do_center_crop");
  if (crops && config.values.crop_size !== tileSize && !isTile(config.values.crop_size)) {
    throw unsupported("crop_size", config.values.crop_size, remedy);
  }
  if (isTile(config.values.size)) return { type: "stretch" };

  const edges = isJsonObject(config.values.size) ? config.values.size : { shortest_edge: config.values.size };
  const shortestEdge = Number(edges.shortest_edge);
  const holdsTile = Number.isInteger(shortestEdge) && shortestEdge >= tileSize && shortestEdge <= MAX_EDGE;
  if (!crops || !holdsTile || edges.longest_edge != null) throw unsupported("size", config.values.size, remedy);
  return { type: "crop", shortestEdge };
}

function perChannel(config: Config, field: string): number[] {
  const value = config.values[field];
  const values: unknown[] = Array.isArray(value) ? value : [value, value, value];
  if (values.length === 3 && values.every((each) => typeof each === "number")) return values;
  throw invalid(field, "must be a number, or one for each of 3 channels", value);
}
