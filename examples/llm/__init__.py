"""The parts of serve_llm.py that do not communicate."""
