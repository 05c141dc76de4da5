// The search dialog. It finds a service, an instance, a group, a topic, an event type or a rule
// from any page.

import { useDebouncedValue } from "@mantine/hooks";
import { Spotlight, spotlight } from "@mantine/spotlight";
import { useEffect, useState } from "react";
import { useApi } from "../api/queries";
import type { ConsumerGroup, FleetRule, MetricRange, Overview, SearchResults } from "../api/types";
import { href } from "../route";
import { useCaller } from "./Session";

export function Search() {
  const [typed, setTyped] = useState("");
  const text = typed.trim();
  const [q] = useDebouncedValue(text, 120);
  const [params, options] = [{ q, limit: 6 }, { enabled: q !== "" }];
  const fleet = useApi<Overview>("overview", params, options);
  const groups = useApi<ConsumerGroup[]>("groups", params, options);
  // A token that is limited to some services may not read business metrics.
  const { services } = useCaller();
  const metrics = useApi<MetricRange>("metrics", params, { enabled: q !== "" && !services });
  const rules = useApi<{ rules: FleetRule[] }>("rules", params, options);
  // This route reads every instance, so it is not repeated while the search stays open.
  const names = useApi<SearchResults>("search", params, { ...options, everyMs: 600_000 });
  const { instances = [], topics = [] } =
    (q === text && !names.isPlaceholderData && names.data) || {};

  useEffect(() => {
    addEventListener("hashchange", spotlight.close);
    return () => removeEventListener("hashchange", spotlight.close);
  }, []);

  const found = (kind: string, names: string[] = [], to: (name: string) => string) =>
    [...new Set(names)]
      // Results for earlier text are hidden, so that Enter cannot choose one of them.
      .filter(() => q === text && !fleet.isPlaceholderData)
      .sort((one, other) => Number(other === text) - Number(one === text))
      .map((label) => ({ label, description: kind, to: to(label) }));
  const choices = [
    ...found(
      "Service",
      fleet.data?.services.map(({ name }) => name),
      (name) => href("services", name),
    ),
    ...found(
      "Consumer group",
      groups.data?.map(({ group }) => group),
      (name) => href("groups", name),
    ),
    ...found(
      "Event type",
      metrics.data?.metrics.map(({ eventType }) => eventType),
      (name) => href("metrics", name),
    ),
    ...found(
      "Rule",
      rules.data?.rules.map(({ name }) => name),
      (name) => href("rules", undefined, { q: name }),
    ),
    ...instances.map(({ instance, service }) => ({
      label: instance,
      description: `Instance of ${service}`,
      to: href("services", service, { instance }),
    })),
    ...topics.map(({ topic, service, queue, group }) => ({
      label: topic,
      description: `Topic read by ${service ? `${service} / ${queue}` : `group ${group}`}`,
      to: service ? href("services", service, { queue }) : href("groups", group ?? undefined),
    })),
    // While Redis is down the lists fail but overrides still work, so a service's page must stay
    // reachable.
    ...(fleet.isError
      ? [{ label: text, description: "Service of this name", to: href("services", text) }]
      : []),
    ...[
      { description: "Services with these words", to: href("services", undefined, { q: text }) },
      { description: "Decisions with these words", to: href("decisions", undefined, { q: text }) },
      { description: "Letters with this error", to: href("letters", undefined, { error: text }) },
    ].map((choice) => ({ label: text, ...choice })),
  ];

  return (
    <Spotlight.Root
      query={typed}
      onQueryChange={setTyped}
      shortcut={["/", "mod + K"]}
      lockScroll={false}
      overlayProps={{ blur: 0 }}
      transitionProps={{ duration: 0 }}
      scrollable={text !== ""}
    >
      <Spotlight.Search
        autoFocus
        aria-label="Search"
        placeholder="Service, instance, group, topic, event type or rule"
      />
      {text && (
        <Spotlight.ActionsList>
          {choices.map(({ to, ...words }, place) => (
            <Spotlight.Action
              // biome-ignore lint/suspicious/noArrayIndexKey: the selection keeps its position as results arrive
              key={place}
              {...words}
              onClick={() => location.assign(to)}
            />
          ))}
        </Spotlight.ActionsList>
      )}
    </Spotlight.Root>
  );
}
