# Gateways and workers, as plain processes on hosts that have Stator and a Consul agent. See
# docs/reference/operations/deploy.md.

variable "command" {
  type        = list(string)
  description = "How to run Stator. Not through npm or npx, which do not pass SIGTERM on."
  default     = ["/usr/local/bin/stator"]
}

variable "release" {
  type        = string
  description = "Any text. A new value rolls the workers."
  default     = "1"
}

variable "user" {
  type        = string
  description = "Who runs the tasks. Empty is Nomad's own user."
  default     = "stator"
}

variable "cache_dir" {
  type        = string
  description = "A folder on each host, which that user can write, for downloaded and converted models."
  default     = "/var/cache/stator"
}

variable "consul" {
  type    = string
  default = "127.0.0.1:8500"
}

variable "mesh_tls" {
  type        = string
  description = "Empty turns mutual TLS off. Both groups' secrets then need a STATOR_JOIN_TOKEN."
  default     = "consul"
}

variable "gateways" {
  type        = number
  description = "At most one to a host, since the port is fixed."
  default     = 2
}

variable "port" {
  type    = number
  default = 8000
}

variable "workers" {
  type    = number
  default = 2
}

variable "model" {
  type    = string
  default = "Qwen/Qwen3-0.6B"
}

variable "engine" {
  type    = string
  default = "onnx"
}

variable "worker" {
  type        = object({ threads = number, cpu_mhz = number, memory_mb = number, kv_cache_tokens = number })
  description = "Each worker's share of its host."
  default     = { threads = 4, cpu_mhz = 8000, memory_mb = 6144, kv_cache_tokens = 8192 }
}

variable "drain_seconds" {
  type        = number
  description = "Above 20, raise the clients' max_kill_timeout, which cuts kill_timeout to 30 s."
  default     = 20
}

variable "min_healthy_time" {
  type    = string
  default = "10s"
}

locals {
  kill_timeout = "${var.drain_seconds + 10}s"
  arguments    = slice(var.command, 1, length(var.command))
  flags = concat(
    [
      "--consul=${var.consul}",
      "--host=$${NOMAD_IP_mesh}",
      "--mesh-port=$${NOMAD_PORT_mesh}",
      "--metrics-port=$${NOMAD_PORT_metrics}",
      "--drain-timeout=${var.drain_seconds}",
      "--log-format=json",
    ],
    [for source in compact([var.mesh_tls]) : "--mesh-tls=${source}"],
  )
}

job "stator" {
  update {
    max_parallel     = 1
    min_healthy_time = var.min_healthy_time
    auto_revert      = true
    # A host's first worker downloads and converts the model.
    healthy_deadline  = "20m"
    progress_deadline = "30m"
  }

  group "gateway" {
    count = var.gateways

    network {
      port "public" { static = var.port }
      port "mesh" {}
      port "metrics" {}
    }

    # Stator registers itself with Consul. These services give Nomad its checks, and a load balancer its targets.
    service {
      provider = "nomad"
      name     = "stator"
      port     = "public"

      check {
        type     = "tcp"
        interval = "2s"
        timeout  = "2s"
      }

      check {
        type     = "http"
        port     = "metrics"
        path     = "/health"
        interval = "2s"
        timeout  = "2s"
      }
    }

    # For a load balancer to drop the gateway before it refuses requests.
    shutdown_delay = "5s"

    task "gateway" {
      driver       = "raw_exec"
      user         = var.user
      kill_signal  = "SIGTERM"
      kill_timeout = local.kill_timeout

      config {
        command = var.command[0]
        args    = concat(local.arguments, ["gateway", "--port=$${NOMAD_PORT_public}"], local.flags)
      }

      # Each item becomes a variable. The first line keeps a gateway that has no API key from starting.
      template {
        data                 = <<-EOT
          {{ with nomadVar "nomad/jobs/stator/gateway" }}STATOR_API_KEY={{ .STATOR_API_KEY.Value | toJSON }}
          {{ range .Tuples }}{{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}
        EOT
        destination          = "secrets/env"
        perms                = "600"
        env                  = true
        error_on_missing_key = true
        # A restart would take every gateway at once.
        change_mode = "noop"
      }

      resources {
        cpu    = 1000
        memory = 1024
      }
    }
  }

  group "worker" {
    count = var.workers
    meta  = { release = var.release }

    # One new worker is ready before the first old one drains.
    update {
      canary       = 1
      auto_promote = true
    }

    network {
      port "mesh" {}
      port "kv" {}
      port "metrics" {}
    }

    service {
      provider = "nomad"
      name     = "stator-worker"
      port     = "metrics"

      check {
        type     = "http"
        path     = "/health"
        interval = "2s"
        timeout  = "2s"
      }
    }

    task "worker" {
      driver       = "raw_exec"
      user         = var.user
      kill_signal  = "SIGTERM"
      kill_timeout = local.kill_timeout

      config {
        command = var.command[0]
        args = concat(local.arguments, [
          "worker",
          "--model=${var.model}",
          "--engine=${var.engine}",
          "--threads=${var.worker.threads}",
          "--kv-cache-tokens=${var.worker.kv_cache_tokens}",
          "--kv-transfer-port=$${NOMAD_PORT_kv}",
        ], local.flags)
      }

      env {
        XDG_CACHE_HOME = var.cache_dir
      }

      template {
        data        = <<-EOT
          {{ if nomadVarExists "nomad/jobs/stator/worker" }}{{ with nomadVar "nomad/jobs/stator/worker" }}
          {{ range .Tuples }}{{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}{{ end }}
        EOT
        destination = "secrets/env"
        perms       = "600"
        env         = true
        change_mode = "noop"
      }

      resources {
        cpu    = var.worker.cpu_mhz
        memory = var.worker.memory_mb
      }
    }
  }
}
