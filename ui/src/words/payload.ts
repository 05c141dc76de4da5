// A letter's content as text.

import { parse, stringify } from "lossless-json";

const MOST_CHARACTERS = 50_000;

/** Numbers keep their digits, so these are only for showing. */
type Figure = { toString(): string };

interface Answer {
  letter?: {
    idempotencyKey?: string;
    error?: string;
    request?: {
      method: string;
      url: string;
      headers: Record<string, string>;
      body?: string;
      bodyBase64?: string;
    };
    record?: {
      topic?: string;
      partition?: Figure;
      offset?: Figure;
      key: string | null;
      value: string | null;
      headers: { key: string; value: string | null }[];
    };
    payload?: unknown;
  } | null;
  pointer?: { topic: string; partition: Figure; offset: Figure } | null;
}

function decoded(base64: string | null): string {
  if (base64 === null) return "(null)";
  try {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    if (!/(?![\t\n\r])\p{Cc}/u.test(text)) return text;
  } catch {
    // It is not UTF-8.
  }
  return `(base64) ${base64}`;
}

function cut(text: string): string {
  if (text.length <= MOST_CHARACTERS) return text;
  return `${text.slice(0, MOST_CHARACTERS)}\n… (cut here; "weir letters show --payload" has all)`;
}

/** The parts of the payload route's answer, by name. */
export function payloadParts(json: string): [name: string, text: string][] {
  const { letter, pointer } = parse(json, null, {
    onDuplicateKey: ({ newValue }) => newValue,
  }) as Answer;
  const { request, record, payload } = letter ?? {};
  const place = (of: { topic?: string; partition?: Figure; offset?: Figure }) =>
    `${of.topic ?? "–"}, partition ${of.partition ?? "–"}, offset ${of.offset ?? "–"}`;
  const headers = request
    ? Object.entries(request.headers)
    : (record?.headers ?? []).map(({ key, value }) => [key, decoded(value)]);
  const parts = {
    "Too large to carry; it lies in": pointer && place(pointer),
    Request: request && `${request.method} ${request.url}`,
    Record: record && place(record),
    Headers: headers.map((header) => header.join(": ")).join("\n"),
    Body: request?.bodyBase64 ? decoded(request.bodyBase64) : request?.body,
    Key: record && decoded(record.key),
    Value: record && decoded(record.value),
    JSON: stringify(payload, null, 2),
    "Idempotency key": letter?.idempotencyKey,
    "First error": letter?.error,
  };
  return Object.entries(parts).flatMap(([name, text]) => (text ? [[name, cut(text)]] : []));
}
