// The panel that names a consumer group's stuck partitions, and *peeks*: it shows the records at the
// group's commits, each with a button that skips it. It also shows a skip or a seek under way.

import { Alert, Button } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { read } from "../../api/client";
import { useApi } from "../../api/queries";
import type {
  ConsumerGroup,
  FleetStatus,
  Peek,
  PeekedPartition,
  PeekedRecord,
} from "../../api/types";
import { EmptyText } from "../../components/Empty";
import { Loaded } from "../../components/Loaded";
import { Fields, Panel } from "../../components/Page";
import { Status } from "../../components/Status";
import { Name, Timestamp } from "../../components/Text";
import { count, formatDuration, sentence } from "../../format/values";
import { OverrideButton } from "../../overrides/OverrideButton";
import { useCaller } from "../../shell/Session";

export function Records({ of: { group, partitions } }: { of: ConsumerGroup }) {
  const isOperator = useCaller().role === "operator";
  const [isOpen, setOpen] = useState(false);
  // A peek reads from Kafka, so it is not polled. It is repeated when an override has ended.
  const query = useQuery({
    queryKey: ["peek", group],
    queryFn: () => read<Peek>(`peek/${encodeURIComponent(group)}`),
    enabled: isOpen,
    refetchOnWindowFocus: false,
  });
  const move = useApi<FleetStatus>("status").data?.moves?.find((one) => one.group === group);
  const [worst, ...others] = partitions
    .filter(({ status }) => status === "stalled" || status === "stopped")
    .sort((one, other) => (other.ageMs ?? 0) - (one.ageMs ?? 0));
  const peek = () => (isOpen ? void query.refetch() : setOpen(true));
  return (
    <Panel
      title="Next records"
      tools={
        isOperator && (
          <Button variant={worst ? "filled" : "default"} loading={query.isFetching} onClick={peek}>
            Peek
          </Button>
        )
      }
    >
      {move && (
        <Alert role="status" m="xs">
          A {move.override.command} by <bdi>{move.actor}</bdi> is under way: {move.detail}.{" "}
          {move.cancellable && (
            <OverrideButton override={{ command: "clear", group }}>Call it off</OverrideButton>
          )}
        </Alert>
      )}
      {worst && (
        <Alert color="orange" role="note" m="xs">
          Partition {worst.partition} of <Name of={worst.topic} /> is {worst.status}
          {worst.committed != null && ` at offset ${worst.committed}`}
          {worst.ageMs != null && `, where a record has waited ${formatDuration(worst.ageMs)}`}.
          {others.length > 0 && ` ${count(others.length + 1)} partitions are stuck in all.`}
        </Alert>
      )}
      {isOpen ? (
        <Loaded query={query}>
          {({ partitions, note }) => (
            <>
              {partitions.map((one) => (
                <Waiting key={`${one.topic} ${one.partition}`} group={group} of={one} />
              ))}
              {note && <EmptyText>{sentence(note)}</EmptyText>}
            </>
          )}
        </Loaded>
      ) : (
        <EmptyText>
          {isOperator
            ? "Peek to see the records at the group's commits, and to skip one."
            : "Seeing records needs an operator's token."}
        </EmptyText>
      )}
    </Panel>
  );
}

function Waiting({ group, of }: { group: string; of: PeekedPartition }) {
  const { topic, partition, status, lag, note, skip, kcat } = of;
  const [record] = of.records;
  const headers = record?.headers.map(({ name, value }) => `${name}: ${value ?? "(null)"}`);
  return (
    <Fields
      of={{
        Partition: (
          <div className="row">
            <b>
              <Name of={`${topic} / ${partition}`} />
            </b>
            <Status of={status} /> lag {count(lag)}
            {record && (
              <OverrideButton
                override={{ command: "skip", group, topic, partition, offset: record.offset }}
              />
            )}
          </div>
        ),
        Note: note && sentence(note),
        Offset: record?.offset,
        Time: record?.at != null && <Timestamp at={record.at} />,
        Key: record && <Content of={record.key} />,
        Headers: headers && headers.length > 0 && <pre>{headers.join("\n")}</pre>,
        Value: record && <Content of={record.value} />,
        Commands: skip && <pre>{`${skip}\n${kcat}`}</pre>,
      }}
    />
  );
}

function Content({ of }: { of: PeekedRecord["value"] }) {
  if (!of) return "(null)";
  return (
    <>
      <pre>{of.text}</pre>
      <span className="dim">{of.about}</span>
    </>
  );
}
