# All that runs: the project, its two jobs, the image registry and the workers' keys.

terraform {
  required_providers {
    ibm = { source = "IBM-Cloud/ibm", version = "~> 1.70" }
  }
}

variable "region" { type = string }
variable "resource_group" { type = string }
variable "storage_instance" { type = string }
variable "registry" { type = string }
variable "image_tag" { type = string }
variable "packages" { type = string }

provider "ibm" { region = var.region }

data "ibm_resource_group" "group" { name = var.resource_group }

locals {
  jobs = {
    map    = { cpu = "1", memory = "4G", timeout = 120 }
    reduce = { cpu = "2", memory = "16G", timeout = 1800 }
  }
}

resource "ibm_cr_namespace" "images" {
  name              = "flareless-${substr(sha256(var.storage_instance), 0, 12)}"
  resource_group_id = data.ibm_resource_group.group.id
}

resource "ibm_code_engine_project" "project" {
  name              = "flareless"
  resource_group_id = data.ibm_resource_group.group.id
}

# An identity that can pull from this one namespace.
resource "ibm_iam_service_id" "puller" { name = "flareless-puller" }

resource "ibm_iam_service_policy" "puller" {
  iam_service_id = ibm_iam_service_id.puller.id
  roles          = ["Reader"]

  resources {
    service       = "container-registry"
    resource_type = "namespace"
    resource      = ibm_cr_namespace.images.name
  }
}

resource "ibm_iam_service_api_key" "puller" {
  name           = "flareless-puller"
  iam_service_id = ibm_iam_service_id.puller.iam_id
}

resource "ibm_code_engine_secret" "registry" {
  project_id = ibm_code_engine_project.project.project_id
  name       = "flareless-registry"
  format     = "registry"
  data = {
    server   = "private.${var.registry}"
    username = "iamapikey"
    password = ibm_iam_service_api_key.puller.apikey
  }
}

# Workers get a key to the storage instance alone, as a secret. Your API key never reaches the project.
resource "ibm_resource_key" "workers" {
  name                 = "flareless-workers"
  resource_instance_id = var.storage_instance
  role                 = "Writer"
  parameters           = { HMAC = true }
}

resource "ibm_code_engine_secret" "storage" {
  project_id = ibm_code_engine_project.project.project_id
  name       = "flareless-cos"
  format     = "generic"
  data = {
    IBMCLOUD_REGION = var.region
    # Reads through the direct endpoint are not billed as transfer.
    COS_ENDPOINT               = "https://s3.direct.${var.region}.cloud-object-storage.appdomain.cloud"
    COS_HMAC_ACCESS_KEY_ID     = ibm_resource_key.workers.credentials["cos_hmac_keys.access_key_id"]
    COS_HMAC_SECRET_ACCESS_KEY = ibm_resource_key.workers.credentials["cos_hmac_keys.secret_access_key"]
  }
}

resource "ibm_code_engine_job" "worker" {
  for_each                 = local.jobs
  project_id               = ibm_code_engine_project.project.project_id
  name                     = "flareless-${each.key}"
  image_reference          = "private.${var.registry}/${ibm_cr_namespace.images.name}/worker:${var.image_tag}"
  image_secret             = ibm_code_engine_secret.registry.name
  run_mode                 = "task"
  scale_cpu_limit          = each.value.cpu
  scale_memory_limit       = each.value.memory
  scale_max_execution_time = each.value.timeout
  scale_retry_limit        = 3

  dynamic "run_env_variables" {
    for_each = compact([var.packages])
    content {
      type  = "literal"
      name  = "FLARELESS_PACKAGES"
      value = run_env_variables.value
    }
  }
}

output "project" { value = ibm_code_engine_project.project.project_id }
output "repository" { value = "${var.registry}/${ibm_cr_namespace.images.name}/worker" }
output "image" { value = ibm_code_engine_job.worker["map"].image_reference }
output "packages" { value = var.packages }
