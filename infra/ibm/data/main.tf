# The bucket and the key to it. `flareless destroy` leaves this part alone.

terraform {
  required_providers {
    ibm = { source = "IBM-Cloud/ibm", version = "~> 1.70" }
  }
}

variable "region" { type = string }
variable "resource_group" { type = string }

provider "ibm" { region = var.region }

data "ibm_resource_group" "group" { name = var.resource_group }

resource "ibm_resource_instance" "storage" {
  name              = "flareless"
  service           = "cloud-object-storage"
  plan              = "standard"
  location          = "global"
  resource_group_id = data.ibm_resource_group.group.id

  lifecycle { prevent_destroy = true }
}

# Buckets are private and encrypted at rest unless told otherwise.
resource "ibm_cos_bucket" "store" {
  bucket_name          = "flareless-${ibm_resource_instance.storage.guid}"
  resource_instance_id = ibm_resource_instance.storage.id
  region_location      = var.region
  storage_class        = "standard"
  force_delete         = false

  dynamic "expire_rule" {
    for_each = ["mail", "scratch"]
    content {
      rule_id = expire_rule.value
      enable  = true
      prefix  = "store/${expire_rule.value}/"
      days    = 7
    }
  }

  lifecycle { prevent_destroy = true }
}

resource "ibm_resource_key" "driver" {
  name                 = "flareless-driver"
  resource_instance_id = ibm_resource_instance.storage.id
  role                 = "Writer"
  parameters           = { HMAC = true }
}

output "instance" { value = ibm_resource_instance.storage.id }
output "bucket" { value = ibm_cos_bucket.store.bucket_name }

output "access_key_id" {
  value     = ibm_resource_key.driver.credentials["cos_hmac_keys.access_key_id"]
  sensitive = true
}

output "secret_access_key" {
  value     = ibm_resource_key.driver.credentials["cos_hmac_keys.secret_access_key"]
  sensitive = true
}
