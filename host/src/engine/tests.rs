//! A link against an engine that the test plays itself.

use std::sync::mpsc::Receiver;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use towline_proto::codec::Json;
use towline_proto::link::{Down, Frame, Hello, HostHello, Up, Versions};
use towline_proto::{Code, limits};
use towline_relay::wire::{self, Heartbeat};

use super::ports::Ports;
use super::*;
use crate::links::Link;
use towline_core::Output;

fn hello() -> Hello<RelayHello> {
    let (host, machine, outbox) = ("host_1".into(), "machine_1".into(), "outbox".into());
    Hello::new(Ok(&RelayHello {
        can_pause: true,
        takes_raw_chunks: true,
        host,
        machine,
        incarnation: 1,
        epoch: 1,
        outbox,
        order_mark: 0,
        running: vec![],
    }))
}

fn engine(messages: Sender<Message>) -> Engine {
    Engine {
        messages,
        questions: Questions::default(),
        lease: None,
        readers: Arc::new(Semaphore::new(READERS)),
    }
}

/// Lets every task run until it has nothing left to do.
async fn settle() {
    for _ in 0..5000 {
        tokio::task::yield_now().await;
    }
}

struct Bench {
    inbox: Receiver<Message>,
    ports: Ports,
    link: LinkId,
    relay: DuplexStream,
}

impl Bench {
    async fn linked() -> Self {
        let ((messages, inbox), (ours, mut relay)) = (std::sync::mpsc::channel(), duplex(1 << 20));
        wire::write(&mut relay, &hello()).await.unwrap();
        tokio::spawn(async move {
            let link = Link::greet(&engine(messages), &"machine_1".into(), Box::new(ours)).await.unwrap();
            link.serve(Heartbeat::Unwatched, drop).await
        });
        settle().await;
        let Ok(Message::Link { link, port, .. }) = inbox.try_recv() else { panic!("no hello came") };
        let mut ports = Ports::new(mpsc::unbounded_channel().0);
        ports.add(link, port);
        let hello = Ok(HostHello { host: "host_1".into(), machine: None, pid: 1, epoch: 1, outbox_mark: 0 });
        let home = tempfile::tempdir().unwrap();
        ports.release(
            vec![Output::Welcome { link, hello }],
            &mut towline_store::Embedded::open(home.path()).unwrap(),
        );
        wire::read::<Hello<HostHello>>(&mut relay, limits::HELLO).await.unwrap().open("the host").unwrap();
        Self { inbox, ports, link, relay }
    }

    fn reply(&self, size: usize) {
        self.ports
            .send(self.link, Down::Reply { id: 1, outcome: Ok(Json::<Value>::from_text("1".repeat(size))) });
    }

    async fn read(&mut self) -> Frame<Down> {
        wire::read(&mut self.relay, limits::FRAME).await.unwrap()
    }

    async fn waiting(&mut self) -> usize {
        settle().await;
        self.inbox.try_iter().count()
    }
}

#[tokio::test]
async fn a_flooding_link_is_held_to_its_window_and_loses_nothing() {
    let mut bench = Bench::linked().await;
    for id in 0..600 {
        wire::write(&mut bench.relay, &Frame::Message(Up::Cancel { id })).await.unwrap();
    }
    assert_eq!([bench.waiting().await, bench.waiting().await, bench.waiting().await], [256, 256, 88]);
}

#[tokio::test]
async fn a_peer_that_reads_no_replies_is_not_heard_until_it_does() {
    let mut bench = Bench::linked().await;
    (0..6).for_each(|_| bench.reply(7 << 20));
    wire::write(&mut bench.relay, &Frame::Message(Up::Cancel { id: 1 })).await.unwrap();
    assert_eq!(bench.waiting().await, 0);
    bench.read().await;
    assert_eq!(bench.waiting().await, 1);
}

#[tokio::test]
async fn a_reply_too_large_for_a_frame_becomes_a_refusal() {
    let mut bench = Bench::linked().await;
    bench.reply(limits::FRAME);
    let read = tokio::time::timeout(Duration::from_secs(60), bench.read()).await.unwrap();
    let Frame::Message(Down::Reply { outcome: Err(refusal), .. }) = read else { panic!("no refusal") };
    assert!(refusal.parse().unwrap().message.ends_with("the limit is 8 MiB"));
}

#[tokio::test]
async fn a_bad_hello_is_refused_before_the_core_sees_it() {
    let mut newer = hello();
    newer.versions = Versions { min: 90, max: 99 };
    let cases = [
        (towline_proto::codec::encode(&newer).unwrap(), Code::VersionMismatch, "protocol 90 to 99"),
        (b"Welcome to the box\n".to_vec(), Code::InvalidArgument, "over the limit of 256 KiB"),
        (vec![0, 0, 0, 2, 7, 7], Code::InvalidArgument, "malformed"),
        (vec![0, 0, 0, 9, 7], Code::LinkDown, "in the middle of a frame"),
    ];
    for (bytes, code, reason) in cases {
        let ((messages, inbox), (ours, mut relay)) = (std::sync::mpsc::channel(), duplex(4096));
        relay.write_all(&bytes).await.and(relay.shutdown().await).unwrap();
        let refusal =
            Link::greet(&engine(messages), &"machine_1".into(), Box::new(ours)).await.err().unwrap();
        assert!(refusal.code == code && refusal.message.contains(reason), "{refusal}");
        assert!(!inbox.try_iter().any(|message| matches!(message, Message::Link { .. })));
    }
}
