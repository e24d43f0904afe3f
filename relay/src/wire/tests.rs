use tokio::io::{DuplexStream, duplex};
use tokio::task::JoinHandle;

use super::*;

struct End {
    outgoing: mpsc::UnboundedSender<String>,
    incoming: mpsc::Receiver<Heard<String>>,
    driver: JoinHandle<Error>,
}

impl End {
    fn on(stream: DuplexStream, pulse: Heartbeat) -> Self {
        let ((outgoing, to_send), (heard, incoming)) = (mpsc::unbounded_channel(), mpsc::channel(1));
        Self { outgoing, incoming, driver: tokio::spawn(drive(Box::new(stream), pulse, to_send, heard)) }
    }

    fn pair(pulse: Heartbeat) -> (Self, Self) {
        let (left, right) = duplex(4096);
        (Self::on(left, pulse), Self::on(right, pulse))
    }

    async fn hear(&mut self) -> Heard<String> {
        timeout(Duration::from_secs(60), self.incoming.recv()).await.unwrap().unwrap()
    }
}

#[tokio::test]
async fn both_ends_can_send_more_than_the_stream_holds_at_once() {
    let (mut left, mut right) = End::pair(Heartbeat::Unwatched);
    let texts: Vec<_> = (0..200).map(|n| "x".repeat(n * n)).collect();
    for text in &texts {
        left.outgoing.send(text.clone()).and(right.outgoing.send(text.clone())).unwrap();
    }
    for end in [&mut left, &mut right] {
        for text in &texts {
            assert!(end.hear().await == Heard::Message(text.clone()));
        }
    }
}

#[tokio::test]
async fn an_unsendable_message_is_left_out_and_closing_flushes_the_rest() {
    let (left, mut right) = End::pair(Heartbeat::Unwatched);
    left.outgoing.send("x".repeat(limits::FRAME)).and(left.outgoing.send("next".into())).unwrap();
    drop(left.outgoing);
    assert!(right.hear().await == Heard::Message("next".into()));
    assert_eq!(right.driver.await.unwrap(), closed());
}

#[tokio::test]
async fn a_bad_frame_ends_the_link_with_its_reason() {
    let cases: [(&[u8], _); 3] = [
        (&[0, 128, 0, 1], "over the limit of 8 MiB"),
        (&[0, 0, 0, 1, 9], "malformed"),
        (&[0, 0, 0, 9, 2], "in the middle of a frame"),
    ];
    for (bytes, reason) in cases {
        let (ours, mut theirs) = duplex(64);
        let end = End::on(ours, Heartbeat::Unwatched);
        theirs.write_all(bytes).await.and(theirs.shutdown().await).unwrap();
        assert!(end.driver.await.unwrap().message.contains(reason), "{reason}");
        assert!(
            read::<Frame<String>>(&mut &*bytes, limits::FRAME).await.unwrap_err().message.contains(reason)
        );
    }
}

#[tokio::test]
async fn a_mute_peer_is_reported_and_part_of_a_frame_revives_it() {
    let (ours, mut theirs) = duplex(4096);
    let mut end = End::on(ours, Heartbeat::Watched);
    assert_eq!(end.hear().await, Heard::Silence);
    theirs.write_all(&[0]).await.unwrap();
    assert_eq!(end.hear().await, Heard::Recovery);
}

#[tokio::test]
async fn a_peer_that_is_held_back_keeps_hearing_pings() {
    let (ours, mut theirs) = duplex(4096);
    let mut end = End::on(ours, Heartbeat::Watched);
    for text in ["fills the channel", "waits for room"] {
        write(&mut theirs, &Frame::Message(text)).await.unwrap();
    }
    for _ in 0..5 {
        assert!(matches!(read(&mut theirs, 64).await, Ok(Frame::<String>::Ping(_))));
    }
    write(&mut theirs, &Frame::<()>::Pong(0)).await.unwrap();
    assert!(matches!([end.hear().await, end.hear().await], [Heard::Message(_), Heard::Message(_)]));
    assert!(matches!(end.hear().await, Heard::RoundTrip(_)), "the wait was not the peer's silence");
}
