name: ticket_routing
version: "1.0"
profile: ticket_routing

flags:
  send_anonymous_usage_stats: false

models:
  ticket_routing:
    +materialized: table
