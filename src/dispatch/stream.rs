//! A dispatcher's end of one stream: taking entries, keeping them, and giving them up.

use std::time::Duration;

use redis::streams::{
    StreamAutoClaimOptions, StreamAutoClaimReply, StreamId, StreamInfoConsumersReply,
    StreamReadOptions, StreamReadReply,
};
use redis::{AsyncCommands, RedisResult};

use crate::store::RedisConnection;

const GROUP: &str = "dispatchers";
/// How often a dispatcher shows that it still works on its entries, and looks for orphans.
pub const BEAT: Duration = Duration::from_secs(1);
/// An entry that has had no beat for so long is taken from its dispatcher.
const ORPHANED_MS: u64 = 4_000;
/// A consumer that has been idle for so long, and has no entry, is removed from the group.
const GONE_MS: usize = 60_000;

#[derive(Clone)]
pub struct Stream {
    pub link: RedisConnection,
    pub key: String,
    pub consumer: String,
}

/// An entry has one field.
pub struct Taken {
    pub id: String,
    pub field: String,
    pub value: String,
    /// Whether another dispatcher may have begun it.
    pub is_reclaimed: bool,
}

fn taken(entries: Vec<StreamId>, is_reclaimed: bool) -> Vec<Taken> {
    let one = |StreamId { id, map, .. }| {
        let (field, value) = map
            .into_iter()
            .next()
            .map(|(field, value)| (field, redis::from_redis_value(value).unwrap_or_default()))
            .unwrap_or_default();
        Taken { id, field, value, is_reclaimed }
    };
    entries.into_iter().map(one).collect()
}

impl Stream {
    pub async fn join(&mut self) -> RedisResult<()> {
        match self.link.xgroup_create_mkstream(&self.key, GROUP, 0).await {
            Err(error) if error.code() == Some("BUSYGROUP") => Ok(()),
            outcome => outcome,
        }
    }

    /// Waits up to a beat for new entries.
    pub async fn read(&mut self, count: usize) -> RedisResult<Vec<Taken>> {
        let options = StreamReadOptions::default()
            .group(GROUP, &self.consumer)
            .count(count)
            .block(BEAT.as_millis() as usize);
        let reply: Option<StreamReadReply> =
            self.link.xread_options(&[&self.key], &[">"], &options).await?;
        Ok(taken(
            reply.into_iter().flat_map(|reply| reply.keys).flat_map(|stream| stream.ids).collect(),
            false,
        ))
    }

    /// Renews its hold on `held`, and takes over up to `count` entries of dead dispatchers.
    pub async fn beat(&mut self, held: Vec<String>, count: usize) -> RedisResult<Vec<Taken>> {
        if !held.is_empty() {
            let mut claim = redis::cmd("XCLAIM");
            claim
                .arg(&self.key)
                .arg(GROUP)
                .arg(&self.consumer)
                .arg(0)
                .arg(held)
                .arg("JUSTID")
                .exec_async(&mut self.link)
                .await?;
        }
        let options = StreamAutoClaimOptions::default().count(count.max(1));
        let reply: StreamAutoClaimReply = self
            .link
            .xautoclaim_options(&self.key, GROUP, &self.consumer, ORPHANED_MS, 0, options)
            .await?;
        Ok(taken(reply.claimed, true))
    }

    /// Acknowledges entries and deletes them, so that the stream holds only open work.
    pub async fn finish(&mut self, ids: &[String]) -> RedisResult<()> {
        redis::pipe()
            .atomic()
            .xack(&self.key, GROUP, ids)
            .xdel(&self.key, ids)
            .exec_async(&mut self.link)
            .await
    }

    pub async fn remove_the_gone(&mut self) -> RedisResult<()> {
        let all: StreamInfoConsumersReply = self.link.xinfo_consumers(&self.key, GROUP).await?;
        for gone in all
            .consumers
            .iter()
            .filter(|one| one.pending == 0 && one.idle > GONE_MS && one.name != self.consumer)
        {
            self.link.xgroup_delconsumer::<_, _, _, ()>(&self.key, GROUP, &gone.name).await?;
        }
        Ok(())
    }
}
