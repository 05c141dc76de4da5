// The form in the override dialog. It explains an override, which is a manual command such as a
// pause, asks for a reason and a duration, and sends it.

import { Alert, Button, Checkbox, NativeSelect, Stack, TextInput } from "@mantine/core";
import { useLocalStorage } from "@mantine/hooks";
import { useState } from "react";
import { useLive } from "../api/live";
import type { Override } from "../api/types";
import { acceptsTtl, explanation, isForLetters, isMove, verb } from "../format/overrides";
import { counted, sentence } from "../format/values";
import { useCaller } from "../shell/Session";
import { type Draft, newId, type SentOverride } from "./context";
import { MovePreview } from "./MovePreview";
import { type DryRunCount, LetterPreview, ServicePreview } from "./Preview";
import { mayHaveArrived, type Track, useSubmit } from "./useSubmit";

const NO_EXPIRY = "endless";
const OTHER = "other";
const DURATIONS = Object.entries({
  "5m": "5 minutes",
  "30m": "30 minutes",
  "1h": "1 hour",
  "4h": "4 hours",
  "24h": "1 day",
  [OTHER]: "Another time…",
  [NO_EXPIRY]: "Until somebody undoes it",
}).map(([value, label]) => ({ value, label }));

/** Props for an input that must contain more than spaces. */
const NOT_BLANK = { required: true, pattern: ".*\\S.*", withAsterisk: false };

interface Props extends Draft {
  close: () => void;
  track: Track;
}

// `expected` is the number of letters that the operator saw before opening the dialog. `track`
// shows a notice about the override once it is sent.
export function OverrideForm({ override: base, expected, warning, close, track }: Props) {
  const { stale } = useLive();
  // `tokens` is true if Weir requires access tokens. It then names the sender after the token.
  const { tokens } = useCaller();
  // Submitting again after an error keeps the id, so that the override replaces a pause that did
  // arrive instead of adding another.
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
  const [rate, setRate] = useState(String(base.rate ?? ""));
  const [toTopic, setToTopic] = useState(false);
  // A dry run counts the letters to replay or discard. Sending its token as `selection` limits the
  // override to those letters.
  const [count, setCount] = useState<DryRunCount>();
  const selected = count?.letters;
  // A skip or a seek is sent exactly as its dry run was, and only once that has succeeded.
  const [move, setMove] = useState<Override>();

  const { command } = base;
  const ttl = duration === OTHER ? other.trim() : duration;
  const override: SentOverride = {
    ...base,
    ...move,
    id,
    reason: reason.trim(),
    by: tokens ? undefined : name.trim() || "console",
    ttl: acceptsTtl(base) && duration !== NO_EXPIRY ? ttl : undefined,
    consumers: consumers === "" ? undefined : Number(consumers),
    rate: rate === "" ? undefined : Number(rate),
    toTopic: toTopic || undefined,
    selection: count?.token,
  };
  const { send, isPending, error } = useSubmit({
    track,
    onSent: close,
    // A scale or a throttle that is submitted again may have another number, so it gets a new id and
    // does not show the status of the first try.
    onFailed: () => (command === "scale" || command === "throttle") && setId(newId()),
  });

  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        send(override);
      }}
    >
      <Stack gap="sm">
        <div>{explanation(override)}</div>
        {warning && <Alert color="orange">{warning}</Alert>}
        {stale && (
          <Alert color="orange">The data is stale, so things may have changed since.</Alert>
        )}
        {isForLetters(base) ? (
          <LetterPreview
            key={String(toTopic)}
            override={{ ...base, by: override.by, toTopic: override.toTopic }}
            expected={expected}
            onCount={setCount}
          />
        ) : (
          base.service && <ServicePreview override={override} />
        )}
        {(toTopic || count?.canChooseTopic) && (
          <Checkbox
            label="Write the records back to their topic"
            description="Every consumer group of that topic then sees them again"
            checked={toTopic}
            onChange={({ target }) => setToTopic(target.checked)}
          />
        )}
        {isMove(base) && <MovePreview override={base} onChecked={setMove} />}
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
        {command === "throttle" && (
          <TextInput
            label="Records a second"
            description="The total over all instances"
            type="number"
            min={0.001}
            step="any"
            required
            withAsterisk={false}
            data-autofocus
            value={rate}
            onChange={({ target }) => setRate(target.value)}
          />
        )}
        <TextInput
          label="Reason"
          description="For the decision log, and for whoever is paged next"
          {...NOT_BLANK}
          data-autofocus
          value={reason}
          onChange={({ target }) => setReason(target.value)}
        />
        {acceptsTtl(base) && (
          <NativeSelect
            label="Duration"
            data={DURATIONS.filter(({ value }) => !(base.force && value === NO_EXPIRY))}
            value={duration}
            onChange={({ target }) => setDuration(target.value)}
          />
        )}
        {duration === OTHER && (
          <TextInput
            label="How long"
            placeholder="1h 30m"
            {...NOT_BLANK}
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
          <Alert color="red" title={mayHaveArrived(error) ? "May have been sent" : "Not sent"}>
            {sentence(error.message)}
            {mayHaveArrived(error) && " The override may still have arrived."}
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
            disabled={(isForLetters(base) && !selected) || (isMove(base) && !move)}
          >
            {verb(override)}
            {selected ? ` ${counted(selected, "letter")}` : ""}
          </Button>
        </div>
      </Stack>
    </form>
  );
}
