// Holds the order that is being confirmed, and those that are being followed, across pages.

import { Modal } from "@mantine/core";
import { createContext, type ReactNode, use, useState } from "react";
import { useHash } from "../route";
import { title } from "../words/orders";
import { type Proposal, Propose, type Sent } from "./context";
import { Following } from "./Following";
import { OrderForm } from "./OrderForm";

const NoticeList = createContext<ReactNode>(null);

/** The orders that are being followed, the newest first. The shell gives them their place. */
export function Notices() {
  return (
    <aside className="following" aria-label="Your orders" aria-live="polite">
      {use(NoticeList)}
    </aside>
  );
}

export function Orders({ children }: { children: ReactNode }) {
  const [dialog, setDialog] = useState<{ proposal: Proposal; hash: string }>();
  const [sent, setSent] = useState<{ order: Sent; isCancelled: boolean }[]>([]);
  const close = () => setDialog(undefined);
  // A dialog belongs to the view that opened it, so Back closes it.
  useHash();
  if (dialog && dialog.hash !== location.hash) close();

  const proposal = dialog?.proposal;
  const others = (order: Sent, all: typeof sent) => all.filter((one) => one.order.id !== order.id);
  const notices = sent.map((one) => (
    <Following
      key={one.order.id}
      {...one}
      dismiss={() => setSent((all) => others(one.order, all))}
    />
  ));
  return (
    <Propose value={(proposal) => setDialog({ proposal, hash: location.hash })}>
      <NoticeList value={notices}>{children}</NoticeList>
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
            follow={(order, isCancelled) =>
              setSent((all) => [{ order, isCancelled }, ...others(order, all)])
            }
          />
        )}
      </Modal>
    </Propose>
  );
}
