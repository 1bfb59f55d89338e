import { invalid } from "../../common/stator-error.js";
import { Config } from "../../model/config-fields.js";
import { withDecodeSlot } from "../decode-slot.js";
import { sampleFrames } from "../ffmpeg/sample-frames.js";
import type { MediaFrontEnd, MediaKind, PreparedMedia } from "../media.js";
import { decodeImage } from "./decode-image.js";
import { MAX_EDGE } from "./preprocessing.js";
import { PLACEHOLDER, Tiler } from "./tiler.js";
import type { VisionModel } from "./vision-model.js";

export interface VisionFrontEndOptions {
  /**
   * For Idefics3, the length that a picture's longer side is scaled to before it is cut into tiles. By default it is
   * the fewest whole tiles that hold the picture, up to the checkpoint's own length.
   */
  imageEdge?: number | undefined;
  /** How many frames of a clip are seen. Each is one tile. */
  videoFrames: number;
}

const KINDS: readonly MediaKind[] = ["image", "video"];
const MAX_VIDEO_FRAMES = 256;
/** Idefics3's tokenizers name rows and columns up to this. */
const MAX_TILES_PER_SIDE = 6;

export function createVisionFrontEnd(model: VisionModel, options: VisionFrontEndOptions): MediaFrontEnd {
  checkOptions(model, options);
  const tiler = new Tiler(model);
  // At twice a tile, the shorter side of a widescreen frame still fills one.
  const sampling = { count: options.videoFrames, maxEdge: 2 * model.architecture.tower.tileSize };

  return {
    kinds: KINDS,
    placeholder: PLACEHOLDER,
    async prepare(kind, bytes, limits, signal) {
      if (!KINDS.includes(kind)) throw invalid("kind", `must be ${KINDS.join(" or ")} for this model`, kind);
      if (kind === "image") {
        return withDecodeSlot("image", limits, signal, (deadline) =>
          decodeImage(bytes, limits, deadline).then((image) => tiler.split(image, options.imageEdge, deadline)),
        );
      }
      const frames: PreparedMedia[] = [];
      for (const frame of await sampleFrames(bytes, sampling, limits, signal))
        frames.push(await tiler.whole(frame, signal));
      return { pieces: frames.flatMap(({ pieces }) => pieces), text: frames.map(({ text }) => text).join("") };
    },
  };
}

function checkOptions(
  { architecture, preprocessing }: VisionModel,
  { imageEdge, videoFrames }: VisionFrontEndOptions,
): void {
  const options = new Config({ imageEdge, videoFrames });
  options.size("videoFrames", undefined, MAX_VIDEO_FRAMES);
  if (imageEdge === undefined) return;
  if (preprocessing.framing.type !== "grid") {
    throw invalid("imageEdge", "must be absent for LLaVA, which sees a picture as one tile", imageEdge);
  }
  options.size("imageEdge", undefined, Math.min(MAX_TILES_PER_SIDE * architecture.tower.tileSize, MAX_EDGE));
}
