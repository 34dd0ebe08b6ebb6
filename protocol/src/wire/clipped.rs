//! What is kept of a session's output, which may be endless.

use std::collections::VecDeque;

/// The start and the end of a stream, of at most `HEAD` and `TAIL` bytes.
#[derive(Default)]
pub struct Clipped<const HEAD: usize, const TAIL: usize> {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
}

impl<const HEAD: usize, const TAIL: usize> Clipped<HEAD, TAIL> {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend(head);
        self.tail.extend(rest);
        self.left_out += self.tail.drain(..self.tail.len().saturating_sub(TAIL)).len();
    }

    pub fn text(&self) -> String {
        let mut bytes = self.head.clone();
        if self.left_out > 0 {
            bytes.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        bytes.extend(&self.tail);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clipped<const HEAD: usize>(text: &str) -> String {
        let mut clipped = Clipped::<HEAD, 5>::default();
        text.as_bytes().chunks(2).for_each(|chunk| clipped.push(chunk));
        clipped.text()
    }

    #[test]
    fn only_the_middle_of_a_long_stream_is_left_out() {
        assert_eq!(clipped::<4>("雪雪雪"), "雪雪雪");
        assert_eq!(clipped::<4>("aaaa123zzzzz"), "aaaa\n[3 bytes left out]\nzzzzz");
        assert_eq!(clipped::<0>("123zzzzz"), "\n[3 bytes left out]\nzzzzz");
    }
}
