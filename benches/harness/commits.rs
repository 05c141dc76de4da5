//! Commits offsets for thousands of consumer groups, as a benchmark's load.
//!
//! A Kafka client serves only one group, so this module encodes the `OffsetCommit` request (version
//! 2) by itself. It needs a cluster of one broker, which coordinates every group.

use std::io::{Read, Write};
use std::net::TcpStream;

use weir_testkit::kafka::brokers;
use weir_testkit::{TIMEOUT, wait_until};

const OFFSET_COMMIT: i16 = 8;
const VERSION: i16 = 2;

pub struct Committer(TcpStream);

/// Encodes a string as the Kafka protocol does: a 16-bit length, and then the bytes.
fn kafka_string(text: &str) -> Vec<u8> {
    [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat()
}

impl Committer {
    pub fn connect() -> Self {
        let stream = TcpStream::connect(brokers()).expect("a stack with one broker");
        stream.set_nodelay(true).and_then(|()| stream.set_read_timeout(Some(TIMEOUT))).unwrap();
        Self(stream)
    }

    /// Commits `offset` on the first `partitions` of a topic, as a consumer that is no member.
    pub fn commit(&mut self, group: &str, topic: &str, partitions: i32, offset: i64) {
        let (correlation, generation, retention, topics) = (0_i32, -1_i32, -1_i64, 1_i32);
        // "bench" is the client id. The empty strings are the member id and the offsets' metadata.
        let mut request = [
            &OFFSET_COMMIT.to_be_bytes()[..],
            &VERSION.to_be_bytes(),
            &correlation.to_be_bytes(),
            &kafka_string("bench"),
            &kafka_string(group),
            &generation.to_be_bytes(),
            &kafka_string(""),
            &retention.to_be_bytes(),
            &topics.to_be_bytes(),
            &kafka_string(topic),
            &partitions.to_be_bytes(),
        ]
        .concat();
        for partition in 0..partitions {
            request.extend(
                [&partition.to_be_bytes()[..], &offset.to_be_bytes(), &kafka_string("")].concat(),
            );
        }
        let framed = [&(request.len() as u32).to_be_bytes()[..], &request].concat();
        wait_until("a commit", || {
            let mut length = [0; 4];
            self.0.write_all(&framed).and_then(|()| self.0.read_exact(&mut length)).unwrap();
            let mut reply = vec![0; u32::from_be_bytes(length) as usize];
            self.0.read_exact(&mut reply).unwrap();
            // The reply ends with each partition's number and error code.
            reply.rchunks(6).take(partitions as usize).all(|partition| partition[4..] == [0, 0])
        });
    }
}
