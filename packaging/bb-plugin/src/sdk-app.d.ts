// As much of the SDK's app entry as app.tsx uses.
declare module "@get-bb/plugin-sdk/app" {
  interface App {
    slots: {
      navPanel(slot: {
        id: string;
        title: string;
        icon: string;
        path: string;
        component: unknown;
      }): void;
      experimental_machineProviderInputs(slot: {
        machineProviderId: string;
        component: unknown;
      }): void;
      pendingInteraction(slot: { id: string; component: unknown }): void;
    };
  }
  export function useBbNavigate(): {
    toCompose(draft: { initialPrompt: string; focusPrompt: boolean }): void;
  };
  export function definePluginApp(setUp: (app: App) => void): unknown;
}
