"""Each run as an OpenTelemetry trace, made from its journal. Only a coordinator that sends traces imports this."""
