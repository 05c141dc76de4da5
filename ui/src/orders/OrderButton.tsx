import { Button, Tooltip } from "@mantine/core";
import { type ReactNode, use } from "react";
import { useCaller } from "../shell/Session";
import { verb } from "../words/orders";
import { type Proposal, Propose } from "./context";

interface Props extends Proposal {
  isMain?: boolean;
  children?: ReactNode;
}

/** Opens the dialog for an order. No single click sends one. */
export function OrderButton({ isMain, children, ...proposal }: Props) {
  const propose = use(Propose);
  const label = children ?? verb(proposal.order);
  if (useCaller().role === "operator") {
    return (
      <Button variant={isMain ? "filled" : "default"} onClick={() => propose(proposal)}>
        {label}
      </Button>
    );
  }
  // It keeps its focus and its pointer events, so that it can say why.
  return (
    <Tooltip
      label="This takes an operator's token. Yours is a viewer's."
      events={{ hover: true, focus: true, touch: true }}
    >
      <Button variant="default" data-disabled aria-disabled>
        {label}
      </Button>
    </Tooltip>
  );
}
