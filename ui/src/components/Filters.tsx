// Filter controls, which keep their values in the URL.

import { NativeSelect, TextInput } from "@mantine/core";
import { useDebouncedCallback } from "@mantine/hooks";
import { useState } from "react";
import type { Params } from "../api/client";
import { setFilters, useRoute } from "../route";

interface TextProps {
  param: string;
  label: string;
  /** A parameter to remove from the URL when the user types. */
  resets?: string;
}

export function TextFilter({ param, label, resets }: TextProps) {
  const applied = useRoute().params[param] ?? "";
  const [draft, setDraft] = useState<string>();
  const apply = useDebouncedCallback(
    (text: string) => setFilters({ [param]: text.trim(), ...(resets && { [resets]: undefined }) }),
    200,
  );
  return (
    <TextInput
      className="filter"
      type="search"
      size="xs"
      aria-label={label}
      placeholder={label}
      autoCapitalize="none"
      value={draft ?? applied}
      onChange={({ target }) => {
        setDraft(target.value);
        apply(target.value);
      }}
      onBlur={() => {
        apply.flush();
        setDraft(undefined);
      }}
    />
  );
}

export function ServiceFilter() {
  return <TextFilter param="service" label="Service" resets="exact" />;
}

/** Typed text matches a part of a name, while a link that sets `exact` matches the whole name. */
export function useServiceFilter(): Params {
  const { service, exact } = useRoute().params;
  return exact ? { service } : { serviceContains: service };
}

/** `choices` maps values to labels. The value "" is the default, which the URL leaves out. */
export function ChoiceFilter(props: {
  param: string;
  label: string;
  choices: Record<string, string>;
}) {
  const value = useRoute().params[props.param] ?? "";
  const data = Object.entries(props.choices).map(([value, label]) => ({ value, label }));
  return (
    <NativeSelect
      size="xs"
      aria-label={props.label}
      data={Object.hasOwn(props.choices, value) ? data : [...data, { value, label: value }]}
      value={value}
      onChange={({ target }) => setFilters({ [props.param]: target.value })}
    />
  );
}

/** Builds choices from space-separated words, after a default choice that is shown as `label`. */
export function choicesOf(label: string, words: string): Record<string, string> {
  return { "": label, ...Object.fromEntries(words.split(" ").map((word) => [word, word])) };
}

export const useSince = (): string => useRoute().params.since || "15m";

/**
 * Chooses the range of business metrics. `SinceFilter` is for lists, and has no default limit.
 */
export function RangeFilter() {
  const choices = { "5m": "Last 5 minutes", "": "Last 15 minutes", "1h": "Last hour" };
  return <ChoiceFilter param="since" label="Range" choices={choices} />;
}

export function SinceFilter() {
  const choices = {
    "": "Any time",
    "15m": "Last 15 minutes",
    "1h": "Last hour",
    "24h": "Last day",
  };
  return <ChoiceFilter param="since" label="Since" choices={choices} />;
}
