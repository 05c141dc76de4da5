// Says what an order will do, asks why and for how long, and sends it.

import { Alert, Button, NativeSelect, Stack, TextInput } from "@mantine/core";
import { useLocalStorage } from "@mantine/hooks";
import { useState } from "react";
import { useLive } from "../api/live";
import { useCaller } from "../shell/Session";
import { counted, sentence } from "../words/figures";
import { effect, isForLetters, takesTime, verb } from "../words/orders";
import { newId, type Proposal, type Sent } from "./context";
import { type Count, LetterPreview, ServicePreview } from "./Preview";
import { type Follow, mayHaveArrived, useSending } from "./sending";

const ENDLESS = "endless";
const OTHER = "other";
const DURATIONS = Object.entries({
  "5m": "5 minutes",
  "30m": "30 minutes",
  "1h": "1 hour",
  "4h": "4 hours",
  "24h": "1 day",
  [OTHER]: "Another time…",
  [ENDLESS]: "Until somebody undoes it",
}).map(([value, label]) => ({ value, label }));

/** An input is valid only if it has more than spaces. */
const SOMETHING = { required: true, pattern: ".*\\S.*", withAsterisk: false };

interface Props extends Proposal {
  close: () => void;
  follow: Follow;
}

export function OrderForm({ order: base, expected, caution, close, follow }: Props) {
  const { stale } = useLive();
  const { tokens } = useCaller();
  // The same on a second try, so that a pause that did arrive is replaced and not doubled.
  const [id, setId] = useState(newId);
  const [reason, setReason] = useState("");
  const [name, setName] = useLocalStorage({
    key: "weir-name",
    defaultValue: "",
    getInitialValueInEffect: false,
  });
  const [duration, setDuration] = useState("30m");
  const [other, setOther] = useState("");
  const [consumers, setConsumers] = useState(String(base.consumers ?? ""));
  const [rate, setRate] = useState("");
  const [count, setCount] = useState<Count>();
  const selected = count?.letters;

  const { command } = base;
  const ttl = duration === OTHER ? other.trim() : duration;
  const order: Sent = {
    ...base,
    id,
    reason: reason.trim(),
    by: tokens ? undefined : name.trim() || "console",
    ttl: takesTime(base) && duration !== ENDLESS ? ttl : undefined,
    consumers: consumers === "" ? undefined : Number(consumers),
    rate: rate === "" ? undefined : Number(rate),
    selection: count?.token,
  };
  const { send, isPending, error } = useSending({
    follow,
    onSent: close,
    // The news of a first try that did arrive must not pass for that of another total.
    onFailed: () => command === "scale" && setId(newId()),
  });

  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        send(order);
      }}
    >
      <Stack gap="sm">
        <div>{effect(order)}</div>
        {caution && <Alert color="orange">{caution}</Alert>}
        {stale && (
          <Alert color="orange">The data is stale, so things may have changed since.</Alert>
        )}
        {isForLetters(base) ? (
          <LetterPreview order={{ ...base, by: order.by }} expected={expected} counted={setCount} />
        ) : (
          base.service && <ServicePreview order={order} />
        )}
        {command === "scale" && (
          <TextInput
            label="Consumers"
            description="The total over all instances"
            type="number"
            min={0}
            max={1000}
            required
            withAsterisk={false}
            data-autofocus
            value={consumers}
            onChange={({ target }) => setConsumers(target.value)}
          />
        )}
        <TextInput
          label="Reason"
          description="For the decision log, and for whoever is paged next"
          {...SOMETHING}
          data-autofocus
          value={reason}
          onChange={({ target }) => setReason(target.value)}
        />
        {takesTime(base) && (
          <NativeSelect
            label="Duration"
            data={DURATIONS.filter(({ value }) => !(base.force && value === ENDLESS))}
            value={duration}
            onChange={({ target }) => setDuration(target.value)}
          />
        )}
        {duration === OTHER && (
          <TextInput
            label="How long"
            placeholder="1h 30m"
            {...SOMETHING}
            value={other}
            onChange={({ target }) => setOther(target.value)}
          />
        )}
        {command === "replay" && base.filter && (
          <TextInput
            label="Letters a second"
            placeholder="As fast as the target's limit allows"
            type="number"
            min={1}
            value={rate}
            onChange={({ target }) => setRate(target.value)}
          />
        )}
        {!tokens && (
          <TextInput
            label="Your name"
            placeholder="console"
            value={name}
            onChange={({ target }) => setName(target.value)}
          />
        )}
        {error && (
          <Alert color="red" title={mayHaveArrived(error) ? "Not known to be sent" : "Not sent"}>
            {sentence(error.message)}
            {mayHaveArrived(error) && " The order may have arrived all the same."}
          </Alert>
        )}
        {isPending && <div className="dim">It is on its way. Cancel may not stop it.</div>}
        <div className="row end">
          <Button size="sm" variant="default" onClick={close}>
            Cancel
          </Button>
          <Button
            size="sm"
            type="submit"
            color={command === "discard" || command === "forget" ? "red" : undefined}
            loading={isPending}
            disabled={isForLetters(base) && !selected}
          >
            {verb(order)}
            {selected ? ` ${counted(selected, "letter")}` : ""}
          </Button>
        </div>
      </Stack>
    </form>
  );
}
