"""Makes a folder read and end text as its source does, in OpenVINO GenAI too. It needs no Torch and no optimum."""
