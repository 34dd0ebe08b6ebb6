// The panel, and the form that asks for a yes to a restore. Both only show what the controller sends.

import { definePluginApp, useBbNavigate } from "@get-bb/plugin-sdk/app";
import { type ReactElement, useEffect, useRef } from "react";
import { ImageChoice } from "./src/image-choice.tsx";

interface Props {
  interaction: { payload: { title: string; lines: string[] } };
  submit(value: { yes: boolean }): Promise<void>;
  cancel(): Promise<void>;
}

export function RestoreForm({ interaction, submit, cancel }: Props): ReactElement {
  const { title, lines } = interaction.payload;
  return (
    <section aria-label={title} className="flex flex-col gap-2 p-3 text-sm">
      <ul className="list-disc pl-5">
        {lines.map((line) => (
          <li key={line}>{line}</li>
        ))}
      </ul>
      <div className="flex justify-end gap-2">
        <button type="button" className="rounded border px-3 py-1" onClick={() => cancel()}>
          Cancel
        </button>
        <button
          type="button"
          className="rounded border px-3 py-1 text-destructive"
          onClick={() => submit({ yes: true })}
        >
          Restore
        </button>
      </div>
    </section>
  );
}

export function Panel({ subPath }: { subPath?: string }): ReactElement {
  const query = subPath ? `?${new URLSearchParams({ view: subPath })}` : "";
  const [frame, navigate] = [useRef<HTMLIFrameElement>(null), useBbNavigate()];
  useEffect(() => {
    const compose = ({ source, data }: MessageEvent): void => {
      if (source !== frame.current?.contentWindow || typeof data?.ask !== "string") return;
      navigate.toCompose({ initialPrompt: data.ask, focusPrompt: true });
    };
    addEventListener("message", compose);
    return () => removeEventListener("message", compose);
  }, [frame, navigate]);
  return (
    <iframe
      ref={frame}
      title="BB Box"
      className="h-full w-full border-0"
      src={`/api/v1/plugins/bb-box/http/page${query}`}
    />
  );
}

export default definePluginApp((app) => {
  app.slots.navPanel({
    id: "boxes",
    title: "Boxes",
    icon: "Box",
    path: "desktop",
    component: Panel,
  });
  app.slots.experimental_machineProviderInputs({
    machineProviderId: "bb-box-new",
    component: ImageChoice,
  });
  app.slots.pendingInteraction({ id: "restore", component: RestoreForm });
});
