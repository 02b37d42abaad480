//! Any tokenizer.json is refused, or gives a vocabulary that stores, loads and decodes.
#![no_main]

use tokenwire_core::tokens::vocabulary::{Detokenizer, TokenId, Vocabulary};

fn decode(vocabulary: &Vocabulary, mut state: Detokenizer, ids: &[TokenId]) -> String {
    let (mut text, mut scratch) = (String::new(), String::new());
    for &id in ids {
        text += state.push(vocabulary, id, |_| false, &mut scratch);
    }
    text
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = Vocabulary::load(input);
    let Ok(vocabulary) = Vocabulary::from_tokenizer_json(input) else { return };
    assert!(Vocabulary::load(&vocabulary.store()).is_ok_and(|loaded| loaded == vocabulary));

    let range = vocabulary.len() as TokenId + 1;
    let ids: Vec<_> =
        input.iter().rev().take(24).map(|&byte| TokenId::from(byte) % range).collect();
    let whole = decode(&vocabulary, Detokenizer::default(), &ids);
    for cut in 0..ids.len() {
        let (prompt, rest) = ids.split_at(cut);
        let start = decode(&vocabulary, Detokenizer::default(), prompt);
        let primed = Detokenizer::after(&vocabulary, prompt, true);
        assert_eq!(start + &decode(&vocabulary, primed, rest), whole);
    }
});
