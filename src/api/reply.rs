//! Taking apart the replies to lists and watches, in whichever encoding the API server chose.

use bytes::{Buf, Bytes, BytesMut};
use compact_str::CompactString;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::wire::Encoded;
use crate::model::wire::protobuf::{self, schema};

pub(crate) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// Far more than the API server lets one object be.
const LONGEST_EVENT: usize = 64 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum ReadError {
    Unreachable(String),
    Refused(Status),
    /// The API server ended a watch with an error.
    Ended(Status),
    Malformed(String),
}

impl ReadError {
    pub(super) fn no_version() -> Self {
        malformed("it has no resourceVersion")
    }

    pub(super) fn describe(&self, host: &str) -> String {
        match self {
            Self::Unreachable(why) => format!("cannot reach the API server at {host}: {why}"),
            Self::Refused(Status { code, message }) => {
                format!("the API server at {host} answered {code}: {message}")
            }
            Self::Ended(status) => format!("the watch was ended: {}", status.message),
            Self::Malformed(why) => format!("the API server at {host} sent a malformed reply: {why}"),
        }
    }
}

fn malformed(why: impl ToString) -> ReadError {
    ReadError::Malformed(why.to_string())
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub code: u16,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Identity {
    pub uid: CompactString,
    pub resource_version: CompactString,
}

impl Identity {
    pub(super) fn of(object: Encoded) -> Result<Self, ReadError> {
        #[derive(Deserialize)]
        struct Outline {
            metadata: Identity,
        }
        object.read(schema::ANY_OBJECT).map(|Outline { metadata }| metadata).map_err(malformed)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PageMeta {
    pub resource_version: CompactString,
    pub r#continue: String,
}

#[derive(Deserialize)]
struct Page<Item> {
    metadata: PageMeta,
    items: Option<Vec<Item>>,
}

impl<'a, Item: Deserialize<'a>> Page<Item> {
    fn read(
        whole: Encoded<'a>,
        wrap: fn(Item) -> Encoded<'a>,
    ) -> Result<(PageMeta, Vec<Encoded<'a>>), ReadError> {
        let Self { metadata, items } = whole.read(schema::PAGE).map_err(malformed)?;
        Ok((metadata, items.into_iter().flatten().map(wrap).collect()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Deserialize)]
struct Event<Object> {
    r#type: EventType,
    object: Object,
}

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Json,
    Protobuf,
}

impl Encoding {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        match headers.get(CONTENT_TYPE) {
            Some(given) if given.as_bytes().starts_with(PROTOBUF.as_bytes()) => Self::Protobuf,
            _ => Self::Json,
        }
    }

    fn object(self, body: &[u8]) -> Result<Encoded<'_>, ReadError> {
        match self {
            Self::Json => str::from_utf8(body).map(Encoded::Json).map_err(malformed),
            Self::Protobuf => protobuf::unwrap(body).map(Encoded::Protobuf).map_err(malformed),
        }
    }

    pub(super) fn status(self, body: &[u8]) -> Option<Status> {
        self.object(body).ok()?.read(schema::STATUS).ok()
    }

    /// A proxy, or a path that is not served, answers in plain text.
    pub(super) fn refusal(self, code: u16, body: &[u8]) -> ReadError {
        let message = self
            .status(body)
            .map_or_else(|| String::from_utf8_lossy(body).trim().to_owned(), |it| it.message);
        ReadError::Refused(Status { code, message })
    }

    pub(super) fn page(self, body: &[u8]) -> Result<(PageMeta, Vec<Encoded<'_>>), ReadError> {
        let whole = self.object(body)?;
        match self {
            Self::Json => Page::read(whole, |item: &RawValue| Encoded::Json(item.get())),
            Self::Protobuf => Page::read(whole, Encoded::Protobuf),
        }
    }

    pub(super) fn event(self, frame: &[u8]) -> Result<(EventType, Encoded<'_>), ReadError> {
        let (r#type, object) = match self {
            Self::Json => {
                let event: Event<&RawValue> = serde_json::from_slice(frame).map_err(malformed)?;
                (event.r#type, Encoded::Json(event.object.get()))
            }
            Self::Protobuf => {
                let event: Event<&[u8]> = protobuf::read(frame, schema::WATCH_EVENT).map_err(malformed)?;
                (event.r#type, self.object(event.object)?)
            }
        };
        match r#type {
            EventType::Error => Err(object.read(schema::STATUS).map_or_else(malformed, ReadError::Ended)),
            _ => Ok((r#type, object)),
        }
    }
}

/// Cuts a watch's bytes into events: lines of JSON, or protobuf messages that follow their lengths.
pub(super) struct Frames {
    pub encoding: Encoding,
    buffer: BytesMut,
    /// This much of the buffer holds no end of a line.
    searched: usize,
}

impl Frames {
    pub(super) fn new(encoding: Encoding) -> Self {
        Self { encoding, buffer: BytesMut::new(), searched: 0 }
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) -> Result<(), ReadError> {
        if self.buffer.len() > LONGEST_EVENT {
            return Err(malformed(format!("a watch event is over {} MiB", LONGEST_EVENT >> 20)));
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    pub(super) fn take(&mut self) -> Option<Bytes> {
        let length = match self.encoding {
            Encoding::Json => {
                let start = std::mem::replace(&mut self.searched, self.buffer.len());
                let end = start + self.buffer[start..].iter().position(|byte| *byte == b'\n')?;
                self.searched = 0;
                end + 1
            }
            Encoding::Protobuf => {
                let (header, rest) = self.buffer.split_first_chunk()?;
                let length =
                    Some(u32::from_be_bytes(*header) as usize).filter(|length| *length <= rest.len())?;
                self.buffer.advance(size_of::<u32>());
                length
            }
        };
        Some(self.buffer.split_to(length).freeze())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_come_out_whole_wherever_the_stream_is_cut() {
        let cases: [(_, &[u8], [&[u8]; 3]); 2] = [
            (Encoding::Json, b"one\n\nthree\nunfinished", [b"one\n", b"\n", b"three\n"]),
            (
                Encoding::Protobuf,
                b"\0\0\0\x03o\ne\0\0\0\0\0\0\0\x05three\0\0\0\x09unfin",
                [b"o\ne", b"", b"three"],
            ),
        ];
        for (encoding, stream, expected) in cases {
            for size in 1..=stream.len() {
                let (mut frames, mut events) = (Frames::new(encoding), Vec::new());
                for chunk in stream.chunks(size) {
                    frames.feed(chunk).unwrap();
                    events.extend(std::iter::from_fn(|| frames.take()));
                }
                assert_eq!(events, expected, "in chunks of {size}");
            }
        }
    }

    #[test]
    fn an_event_without_end_is_an_error() {
        let mut frames = Frames::new(Encoding::Protobuf);
        frames.feed(&vec![0xff; LONGEST_EVENT + 1]).unwrap();
        assert_eq!(frames.take(), None);
        assert_eq!(frames.feed(b"more"), Err(malformed("a watch event is over 64 MiB")));
    }

    #[test]
    fn a_refusal_keeps_its_words_in_any_encoding() {
        let bodies: [(_, &[u8]); 3] = [
            (Encoding::Json, br#"{"kind": "Status", "message": "no"}"#),
            (Encoding::Json, b"no\n"),
            (Encoding::Protobuf, b"k8s\0\x12\x04\x1a\x02no"),
        ];
        for (encoding, body) in bodies {
            assert_eq!(
                encoding.refusal(403, body),
                ReadError::Refused(Status { code: 403, message: "no".into() })
            );
        }
    }
}
