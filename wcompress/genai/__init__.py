"""Tries a model as its users will run it, through OpenVINO GenAI."""
