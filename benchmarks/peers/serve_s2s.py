"""Hugging Face's speech-to-speech, kept from fetching anything when it starts."""

import nltk
import silero_vad
import torch
from nltk.tokenize.punkt import PunktSentenceTokenizer

# Silero comes from its package instead of GitHub, and NLTK splits sentences without its list of abbreviations.
torch.hub.load = lambda *_, **__: (silero_vad.load_silero_vad(onnx=True), None)
nltk.download = lambda *_, **__: True
nltk.sent_tokenize = PunktSentenceTokenizer().tokenize

from speech_to_speech.cli import main  # noqa: E402
from speech_to_speech.LLM.lm_output_processor import LMOutputProcessor  # noqa: E402

# All replies are English, and its guessing of their language takes seconds to load.
LMOutputProcessor._observe_assistant_language = lambda *_, **__: None
main()
