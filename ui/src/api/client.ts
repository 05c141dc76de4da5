// Every request goes through here, to carry the token and to turn a refusal into its cause.

export type Params = Record<string, string | number | boolean | null | undefined>;

const TOKEN = "weir-token";
const PATIENCE_MS = 10_000;

export class Problem extends Error {
  /** `status` is 0 when no answer came. */
  constructor(
    readonly status: number,
    detail: string,
  ) {
    super(detail);
  }
}

export const token = {
  read: (): string | null => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN),
  keep(value: string, beyondTab: boolean): void {
    token.drop();
    (beyondTab ? localStorage : sessionStorage).setItem(TOKEN, value);
  },
  drop(): void {
    sessionStorage.removeItem(TOKEN);
    localStorage.removeItem(TOKEN);
  },
};

/** Leaves out what is empty, which the API refuses. */
export function queryString(params: Params): string {
  const given = Object.entries(params)
    .map(([key, value]) => [key, String(value ?? "")])
    .filter(([, value]) => value?.trim());
  return given.length > 0 ? `?${new URLSearchParams(given)}` : "";
}

export async function request(
  path: string,
  params: Params = {},
  init: RequestInit = {},
): Promise<Response> {
  const bearer = token.read();
  const response = await fetch(`api/v1/${path}${queryString(params)}`, {
    signal: AbortSignal.timeout(PATIENCE_MS),
    // Chromium otherwise queues a request behind an unfinished one for the same URL.
    cache: "no-store",
    ...init,
    headers: { ...init.headers, ...(bearer && { Authorization: `Bearer ${bearer}` }) },
  }).catch(() => {
    throw new Problem(0, "Weir does not answer");
  });
  if (response.ok) return response;
  const body: { detail?: string } = await response.json().catch(() => ({}));
  throw new Problem(response.status, body.detail ?? `the answer was HTTP ${response.status}`);
}

export async function read<T>(path: string, params?: Params): Promise<T> {
  return (await request(path, params)).json();
}

/** `cancel` gives up on the request. Weir may have received it all the same. */
export async function post(path: string, event: object, cancel?: AbortSignal): Promise<void> {
  const headers = { "Content-Type": "application/json" };
  const signal = AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), ...(cancel ? [cancel] : [])]);
  await request(path, {}, { method: "POST", headers, body: JSON.stringify(event), signal });
}
