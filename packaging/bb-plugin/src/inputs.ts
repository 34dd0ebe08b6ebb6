// What a person can choose for a New box on BB's new-thread screen.

import type { Bb, InputsSchema } from "./bb.ts";
import { Failure, type Program } from "./program.ts";

/** Without an image, the box gets that of its thread's project. */
export type Inputs = { image?: string };

export const INPUTS: InputsSchema<Inputs> = {
  "~standard": {
    version: 1,
    vendor: "bb-box",
    validate(given) {
      const { image } = Object(given);
      if (image === undefined) return { value: {} };
      if (typeof image === "string") return { value: { image } };
      return { issues: [{ message: "image must be an image's name" }] };
    },
  },
  toJSONSchema: () => ({ type: "object", properties: { image: { type: "string" } } }),
};

export function registerImageNames(bb: Bb, program: Program): void {
  bb.http.route("GET", "/images", () =>
    program.call<{ name: string }[]>("/v1/images/list", {}).then(
      (images) => Response.json(images.map(({ name }) => name)),
      (error) => new Response(`${Failure.of(error)}`, { status: 502 }),
    ),
  );
}
