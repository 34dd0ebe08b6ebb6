// The Image choice of a New box. BB tells this control no project, so the first entry stands for
// whichever image the thread's project turns out to have.

import { type ReactElement, useEffect, useState } from "react";
import type { Inputs } from "./inputs.ts";

interface Props {
  value: Inputs | null;
  onChange(next: { status: "ready"; value: Inputs }): void;
}

export function ImageChoice({ value, onChange }: Props): ReactElement | null {
  const [names, setNames] = useState<string[]>([]);
  useEffect(() => {
    // With BB Box down there is nothing to choose, and the new thread says why it has no box.
    fetch("/api/v1/plugins/bb-box/http/images")
      .then((response) => response.json())
      .then(setNames, () => {});
  }, []);
  useEffect(() => {
    if (value === null) onChange({ status: "ready", value: {} });
  }, [value, onChange]);

  // A saved choice stays in sight even if its image has gone.
  const others = new Set([...names, value?.image ?? "standard"]);
  others.delete("standard");
  if (others.size === 0 && value?.image === undefined) return null;
  return (
    <label className="flex items-center gap-1 text-xs">
      Image
      <select
        className="rounded border bg-transparent px-1"
        value={value?.image ?? ""}
        onChange={({ target: { value: image } }) =>
          onChange({ status: "ready", value: image ? { image } : {} })
        }
      >
        <option value="">This project’s</option>
        <option value="standard">Standard</option>
        {[...others].map((name) => (
          <option key={name}>{name}</option>
        ))}
      </select>
    </label>
  );
}
