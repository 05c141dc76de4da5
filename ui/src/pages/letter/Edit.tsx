// The form that edits a dead letter's content. Weir replaces the letter with a new one, and replays
// that.

import { Alert, Button, Group, Stack, Textarea, TextInput } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { request } from "../../api/client";
import { sentence } from "../../format/values";
import { href } from "../../route";
import { useCaller } from "../../shell/Session";

interface Props {
  service: string;
  id: string;
  /** The content, with its credentials masked. */
  text: string;
  onCancel(): void;
}

export function Edit({ service, id, text: original, onCancel }: Props) {
  const { tokens } = useCaller();
  const [text, setText] = useState(original);
  const [reason, setReason] = useState("");
  const [name, setName] = useState("");
  const send = useMutation({
    async mutationFn() {
      const by = name.trim() || "console";
      const body = JSON.stringify({ service, id, text, by, reason: reason.trim() || undefined });
      const headers = { "Content-Type": "application/json" };
      const init = { method: "POST", headers, body, signal: AbortSignal.timeout(30_000) };
      const receipt = await (await request("letter/edit", {}, init)).json();
      if (!receipt.confirmed) throw new Error(receipt.detail);
      location.assign(href("letters", receipt.id, { service }));
    },
  });
  return (
    <Stack gap="sm">
      <Textarea
        label="Content"
        description="Weir keeps the original, and puts the real credential back for each ***."
        rows={12}
        resize="vertical"
        spellCheck={false}
        styles={{ input: { fontFamily: "monospace" } }}
        value={text}
        onChange={({ target }) => setText(target.value)}
      />
      <TextInput label="Reason" value={reason} onChange={({ target }) => setReason(target.value)} />
      {!tokens && (
        <TextInput
          label="Your name"
          placeholder="console"
          value={name}
          onChange={({ target }) => setName(target.value)}
        />
      )}
      {send.error && <Alert color="red">{sentence(send.error.message)}</Alert>}
      <Group justify="end">
        <Button variant="default" onClick={onCancel}>
          Cancel
        </Button>
        <Button disabled={text === original} loading={send.isPending} onClick={() => send.mutate()}>
          Save and replay
        </Button>
      </Group>
    </Stack>
  );
}
