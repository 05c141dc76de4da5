import { Button, Tooltip } from "@mantine/core";
import { type ReactNode, use } from "react";
import { verb } from "../format/overrides";
import { useCaller } from "../shell/Session";
import { type Draft, OpenDialog } from "./context";

interface Props extends Draft {
  isPrimary?: boolean;
  children?: ReactNode;
}

/** Opens the dialog for an override, so that a single click never sends one. */
export function OverrideButton({ isPrimary, children, ...draft }: Props) {
  const openDialog = use(OpenDialog);
  const label = children ?? verb(draft.override);
  const { role, services } = useCaller();
  if (role === "operator" && (!services || draft.override.service || draft.override.group)) {
    return (
      <Button variant={isPrimary ? "filled" : "default"} onClick={() => openDialog(draft)}>
        {label}
      </Button>
    );
  }
  // The button only looks disabled, so that focus and hover can still show the tooltip.
  return (
    <Tooltip
      label={
        role === "operator"
          ? "This acts on the whole fleet. Your token is limited to some services."
          : "This needs an operator's token. Yours is a viewer's."
      }
      events={{ hover: true, focus: true, touch: true }}
    >
      <Button variant="default" data-disabled aria-disabled>
        {label}
      </Button>
    </Tooltip>
  );
}
