# One image for the coordinator, the workers and Flower. Build it from the repository's root.
# farm needs git 2.38 or later, and Debian 12 has 2.39.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates curl git git-lfs gnupg \
        openssh-client \
    && rm -rf /var/lib/apt/lists/*

# Add what your steps need here: compilers, test tools and agent CLIs. For the four that farm drives, of which pi
# needs a newer Node than Debian 12 has:
# COPY --from=node:22-bookworm-slim /usr/local /usr/local
# RUN npm install --global @anthropic-ai/claude-code @openai/codex opencode-ai @earendil-works/pi-coding-agent

RUN useradd --system --create-home --home-dir /var/lib/farm farm \
    && useradd --create-home farm-step \
    && chmod 700 /var/lib/farm \
    && install --directory --mode 711 /var/lib/farm-worker

COPY pyproject.toml README.md /usr/src/farm/
COPY farm /usr/src/farm/farm
RUN pip install --no-cache-dir /usr/src/farm
COPY deploy/farm-worker-health /usr/local/bin/

USER farm
WORKDIR /
CMD ["farm", "--help"]
