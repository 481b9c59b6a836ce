//! Seeded properties of the decoder and the transcript.
