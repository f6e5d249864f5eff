"""Datasets as people keep them: text, chats, tables, images and audio."""
