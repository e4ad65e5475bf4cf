# A public load balancer for one Service, with an empty pool for lbsync to fill. See docs/providers/azure.md.

terraform {
  required_providers {
    azurerm = { source = "hashicorp/azurerm", version = "~> 4.81" }
  }
}

provider "azurerm" {
  features {}
}

variable "resource_group" { type = string }
variable "location" { type = string }
variable "virtual_network_id" { type = string }
variable "node_port" { default = 30080 }
variable "client_ranges" { default = ["0.0.0.0/0"] }
variable "security_rule_priority" { default = 500 }

variable "security_group" {
  type        = string
  description = "The nodes' network security group, in the same resource group"
}

variable "check_port" {
  type        = number
  description = "A Local Service's healthCheckNodePort, or 10256 for a Cluster Service"
}

resource "azurerm_public_ip" "web" {
  name                = "web"
  resource_group_name = var.resource_group
  location            = var.location
  sku                 = "Standard"
  allocation_method   = "Static"
}

resource "azurerm_lb" "edge" {
  name                = "edge"
  resource_group_name = var.resource_group
  location            = var.location
  sku                 = "Standard"

  frontend_ip_configuration {
    name                 = "web"
    public_ip_address_id = azurerm_public_ip.web.id
  }
}

# Declare no address in it: lbsync writes those.
resource "azurerm_lb_backend_address_pool" "web" {
  name               = "web"
  loadbalancer_id    = azurerm_lb.edge.id
  virtual_network_id = var.virtual_network_id
}

resource "azurerm_lb_probe" "web" {
  name                = "web"
  loadbalancer_id     = azurerm_lb.edge.id
  protocol            = "Http"
  port                = var.check_port
  request_path        = "/healthz"
  interval_in_seconds = 5
  probe_threshold     = 2
}

resource "azurerm_lb_rule" "web" {
  name                           = "web"
  loadbalancer_id                = azurerm_lb.edge.id
  frontend_ip_configuration_name = "web"
  protocol                       = "Tcp"
  frontend_port                  = 80
  backend_port                   = var.node_port
  backend_address_pool_ids       = [azurerm_lb_backend_address_pool.web.id]
  probe_id                       = azurerm_lb_probe.web.id
  disable_outbound_snat          = true
  tcp_reset_enabled              = true # else an idle connection is dropped silently after 4 minutes
}

# Without this, probes pass but no client gets through.
# With floating IP, the destination is the frontend's address and the Service's port.
resource "azurerm_network_security_rule" "web" {
  name                        = "web"
  resource_group_name         = var.resource_group
  network_security_group_name = var.security_group
  priority                    = var.security_rule_priority
  direction                   = "Inbound"
  access                      = "Allow"
  protocol                    = "Tcp"
  source_address_prefixes     = var.client_ranges
  source_port_range           = "*"
  destination_address_prefix  = "VirtualNetwork"
  destination_port_range      = var.node_port
}

output "pool" {
  description = "The value for lbsync.io/attach and --allow-attach"
  value       = lower(azurerm_lb_backend_address_pool.web.id)
}
