//! The business logic of the demo's three services. An order is only an id, and goes through three
//! topics:
//!
//! `orders` -> service orders -> `payments` -> service accounts -> `receipts` -> notifications

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use rdkafka::error::KafkaResult;
use rdkafka::producer::{FutureProducer, FutureRecord};
use weir::client::{Client, HandlerError, Queue, Record};

use crate::Settings;
use crate::centres::Centres;
use crate::gateway::Gateway;
use crate::order_log::OrderLog;
use crate::outcome_log::OutcomeLog;

pub const TOPICS: [&str; 3] = ["orders", "payments", "receipts"];
pub const SERVICES: [&str; 3] = ["orders", "accounts", "notifications"];

pub struct Shop {
    pub settings: Settings,
    pub producer: FutureProducer,
    pub http: reqwest::Client,
    /// The fake payment gateway.
    pub gateway: Gateway,
    /// The fake alarm receiving centres, which are webhooks to which Weir delivers alarms.
    pub centres: Centres,
    /// Which orders each service has handled, to show that none was lost.
    pub order_log: OrderLog,
    /// Weir's reports to the accounts service on how the retries of its failed calls ended.
    pub outcomes: OutcomeLog,
    /// The start time of this run. It is part of every id, because the topics may hold ids of an
    /// earlier run.
    pub run: u64,
    /// The client that reports the business metrics of all services. It is set when the first
    /// instance starts.
    pub reporter: OnceLock<Client>,
}

impl Shop {
    pub fn new_orders(self: &Arc<Self>) -> Queue {
        self.queue("orders", "new-orders", "orders", async |shop, id| {
            if id == shop.poison() {
                return Err("the order cannot be parsed".into());
            }
            Ok(shop.send("payments", id).await?)
        })
    }

    /// Returns the order on which the orders service fails for ever. That of an earlier run passes.
    pub fn poison(&self) -> String {
        format!("{{\"order\":{},", self.run)
    }

    pub fn payments(self: &Arc<Self>) -> Queue {
        self.queue("accounts", "payments", "payments", async |shop, id| {
            // The timer reports a business event. Its owner is the entity that it happened to.
            let mut timer =
                shop.reporter.get().context("starting")?.timer("Order.Paid").owner("Order", id);
            let payment = shop.http.post(format!("{}/pay", shop.gateway.url)).body(id.to_owned());
            payment.send().await?.error_for_status()?;
            timer.step("gateway");
            shop.send("receipts", id).await?;
            timer.step("receipt");
            timer.finish();
            Ok(())
        })
    }

    pub fn receipts(self: &Arc<Self>) -> Queue {
        self.queue("notifications", "receipts", "receipts", async |_, _| Ok(()))
    }

    pub async fn send(&self, topic: &str, id: &str) -> KafkaResult<()> {
        let topic = self.settings.name(topic);
        let record = FutureRecord::to(&topic).key(id).payload(id);
        self.producer.send(record, Duration::ZERO).await.map(drop).map_err(|(error, _)| error)
    }

    fn queue(
        self: &Arc<Self>,
        service: &'static str,
        name: &str,
        topic: &str,
        work: impl AsyncFn(&Self, &str) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Queue {
        let shop = self.clone();
        let handler = async move |record: &Record<'_>| {
            let id = String::from_utf8_lossy(record.value().unwrap_or_default());
            work(&shop, &id).await?;
            shop.order_log.record(service, &id);
            Ok(())
        };
        Queue::new(name, [self.settings.name(topic)], handler).group(self.settings.name(service))
    }
}
