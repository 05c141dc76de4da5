// The part of the override dialog for a *move*: a skip or a seek of a consumer group. It asks where
// to seek, and shows what a dry run of that move has counted.

import { Alert, NativeSelect, TextInput } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { useMutation } from "@tanstack/react-query";
import { useEffect, useEffectEvent, useState } from "react";
import { post } from "../api/client";
import { useLive } from "../api/live";
import { useApi } from "../api/queries";
import type { ConsumerGroup, Override } from "../api/types";
import { PagedTable } from "../components/DataTable";
import { Name } from "../components/Text";
import { count, sentence } from "../format/values";
import { newId } from "./context";
import { useOverrideStatus } from "./OverrideNotice";

const OTHER = "other";
/** A number is a count of minutes. */
const TARGETS = [
  { value: "10", label: "10 minutes ago" },
  { value: "60", label: "1 hour ago" },
  { value: "1440", label: "1 day ago" },
  { value: OTHER, label: "Another time…" },
  { value: "earliest", label: "The earliest record" },
  { value: "latest", label: "The end, passing over all that waits" },
];

interface Props {
  override: Override;
  /** Gets the move whose dry run has succeeded, or undefined while there is none. */
  onChecked: (move: Override | undefined) => void;
}

export function MovePreview({ override, onChecked }: Props) {
  const isComplete = override.command === "skip" || override.offsets;
  const Part = isComplete ? DryRun : SeekFields;
  return <Part override={override} onChecked={onChecked} />;
}

function SeekFields({ override, onChecked }: Props) {
  // The time is fixed as the dialog opens, so that the seek goes where its dry run went.
  const [now] = useState(useLive().now);
  const [target, setTarget] = useState("10");
  const [time, setTime] = useState("");
  const [place, setPlace] = useState("");
  const path = `groups/${encodeURIComponent(override.group ?? "")}`;
  const partitions = useApi<ConsumerGroup>(path).data?.partitions ?? [];
  const topics = new Set(partitions.map(({ topic }) => topic));
  const places = [
    { value: "", label: "All" },
    ...(topics.size > 1 ? [...topics].map((topic) => ({ value: topic, label: topic })) : []),
    ...partitions.map(({ topic, partition }) => ({
      value: `${topic}:${partition}`,
      label: `${topic} / ${partition}`,
    })),
  ];

  const at = new Date(target === OTHER ? time : now - Number(target) * 60_000);
  const to = ["earliest", "latest"].includes(target) ? target : at.toJSON();
  const [topic, partition] = place.split(":");
  const move: Override = {
    ...override,
    to,
    topic: topic || undefined,
    partition: partition ? Number(partition) : undefined,
  };
  // Each dry run is a decision in the log, so none is sent while the operator types.
  const key = JSON.stringify(move);
  const [settled] = useDebouncedValue(key, 400);
  return (
    <>
      <NativeSelect
        label="Go to"
        data={TARGETS}
        value={target}
        onChange={({ target }) => setTarget(target.value)}
      />
      {target === OTHER && (
        <TextInput
          label="Time"
          description="In your time zone"
          type="datetime-local"
          step={1}
          value={time}
          onChange={({ target }) => setTime(target.value)}
        />
      )}
      <NativeSelect
        label="Partitions"
        data={places}
        value={place}
        onChange={({ target }) => setPlace(target.value)}
      />
      {to && key === settled && <DryRun key={key} override={move} onChecked={onChecked} />}
    </>
  );
}

function DryRun({ override, onChecked }: Props) {
  const [id] = useState(newId);
  const dryRun = useMutation({
    mutationFn: () => post("overrides", { ...override, id, dryRun: true, reason: "preview" }),
  });
  const start = useEffectEvent(() => dryRun.mutate());
  useEffect(() => start(), []);
  const { data, error } = useOverrideStatus(id, dryRun.isSuccess);
  const isChecked = data?.state === "done";
  const report = useEffectEvent((isGood: boolean) => onChecked(isGood ? override : undefined));
  useEffect(() => {
    report(isChecked);
    return () => report(false);
  }, [isChecked]);

  const problem = (dryRun.error ?? error)?.message ?? (data?.state === "rejected" && data.detail);
  const answer = isChecked && data?.detail.replace(/^preview; /, "");
  const changes = data?.answer?.offsets ?? [];
  return (
    <>
      <Alert color={problem ? "orange" : "blue"} role="status">
        <b>{sentence(problem || answer || "Weir is checking it…")}</b>
      </Alert>
      {override.command === "seek" && changes.length > 0 && (
        <PagedTable
          rows={changes}
          rowKey={({ topic, partition }) => `${topic} ${partition}`}
          empty=""
          columns={[
            ["Partition", (row) => <Name of={`${row.topic} / ${row.partition}`} />, "lead"],
            ["Repeated", (row) => count(row.repeated), "figure"],
            ["Passed over", (row) => count(row.passed), "figure"],
          ]}
        />
      )}
    </>
  );
}
