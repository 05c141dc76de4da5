// Holds the order that is being confirmed, and those that are being followed, across pages.

import { Modal } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { title } from "../words/orders";
import { type Proposal, Propose, type Sent } from "./context";
import { Following } from "./Following";
import { OrderForm } from "./OrderForm";

export function Orders({ children }: { children: ReactNode }) {
  const [proposal, propose] = useState<Proposal>();
  const [sent, setSent] = useState<Sent[]>([]);
  const close = () => propose(undefined);
  const others = (order: Sent) => (all: Sent[]) => all.filter(({ id }) => id !== order.id);
  return (
    <Propose value={propose}>
      {children}
      <Modal
        opened={proposal !== undefined}
        onClose={close}
        closeOnClickOutside={false}
        transitionProps={{ duration: 0 }}
        title={proposal && <bdi>{title(proposal.order)}</bdi>}
      >
        {proposal && (
          <OrderForm
            {...proposal}
            close={close}
            follow={(order) => setSent((all) => [...others(order)(all), order])}
          />
        )}
      </Modal>
      <aside className="following" aria-label="Your orders" aria-live="polite">
        {sent.map((order) => (
          <Following key={order.id} order={order} dismiss={() => setSent(others(order))} />
        ))}
      </aside>
    </Propose>
  );
}
