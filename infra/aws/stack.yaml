AWSTemplateFormatVersion: "2010-09-09"
Description: flareless - a private store, and two functions that never retry

Parameters:
  AlertEmail:
    Type: String
    AllowedPattern: "[^@ ]+@[^@ ]+"
  AlertDollars:
    Type: Number
    Default: 50
    MinValue: 1
    Description: The account's monthly bill at which to send the alert
  Architecture:
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
  ImageTag:
    Type: String
    Default: ""
    Description: Empty until an image has been pushed
  Concurrency:
    Type: Number
    Default: 0
    Description: Reserved for the map function, or 0 if the account's quota is too small to reserve any
  ReduceMemory:
    Type: Number
    Default: 3008 # The most that a new account may have.
    MinValue: 1769
    MaxValue: 10240
  Packages:
    Type: String
    Default: ""
    Description: What the image holds beside flareless and its libraries
  SourceBucket:
    Type: String
    Default: ""
    AllowedPattern: "[a-z0-9.-]*"
    Description: Another bucket from which workers may read images
  MakeBucket:
    Type: String
    Default: "yes"
    AllowedValues: ["yes", "no"]
    Description: No, if an earlier stack left its bucket behind

Conditions:
  HasImage: !Not [!Equals [!Ref ImageTag, ""]]
  HasSource: !Not [!Equals [!Ref SourceBucket, ""]]
  Reserves: !Not [!Equals [!Ref Concurrency, "0"]]
  MakesBucket: !Equals [!Ref MakeBucket, "yes"]

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    Condition: MakesBucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Sub ${AWS::StackName}-${AWS::AccountId}-${AWS::Region}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - {Status: Enabled, Prefix: store/mail/, ExpirationInDays: 7}
          - {Status: Enabled, Prefix: store/scratch/, ExpirationInDays: 7}
          - {Status: Enabled, Prefix: aws/lambda/, ExpirationInDays: 7}
          - {Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}

  Repository:
    Type: AWS::ECR::Repository
    Properties:
      RepositoryName: !Ref AWS::StackName
      EmptyOnDelete: true
      # Lambda adds this by itself, but an update of the stack can erase what it added.
      RepositoryPolicyText:
        Version: "2012-10-17"
        Statement:
          - Sid: LambdaECRImageRetrievalPolicy
            Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: ["ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
            Condition:
              ArnLike:
                aws:sourceArn: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-*
      LifecyclePolicy:
        LifecyclePolicyText: >-
          {"rules": [{"rulePriority": 1, "action": {"type": "expire"},
          "selection": {"tagStatus": "any", "countType": "imageCountMoreThan", "countNumber": 3}}]}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: worker
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # Without ListBucket, S3 calls a missing object forbidden.
              - Effect: Allow
                Action: ["s3:GetObject", "s3:ListBucket"]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${AWS::StackName}-${AWS::AccountId}-${AWS::Region}
                  - !Sub arn:${AWS::Partition}:s3:::${AWS::StackName}-${AWS::AccountId}-${AWS::Region}/*
              # A worker can delete nothing, and can write neither images nor the ledger.
              - Effect: Allow
                Action: s3:PutObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${AWS::StackName}-${AWS::AccountId}-${AWS::Region}/*features/*
                  - !Sub arn:${AWS::Partition}:s3:::${AWS::StackName}-${AWS::AccountId}-${AWS::Region}/*canvases/*
                  - !Sub arn:${AWS::Partition}:s3:::${AWS::StackName}-${AWS::AccountId}-${AWS::Region}/aws/lambda/*
                  - !Sub arn:${AWS::Partition}:s3:::${AWS::StackName}-${AWS::AccountId}-${AWS::Region}/*mail/*
                  - !Sub arn:${AWS::Partition}:s3:::${AWS::StackName}-${AWS::AccountId}-${AWS::Region}/*scratch/*
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/lambda/${AWS::StackName}-*

  DriverPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: All that a person needs to run flareless on this stack
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:ListBucket"]
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${AWS::StackName}-${AWS::AccountId}-${AWS::Region}
              - !Sub arn:${AWS::Partition}:s3:::${AWS::StackName}-${AWS::AccountId}-${AWS::Region}/*
          - Effect: Allow
            Action: ["lambda:InvokeFunction", "lambda:GetFunction", "lambda:GetFunctionEventInvokeConfig"]
            Resource:
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-map*
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-reduce*
          - {Effect: Allow, Action: "ecr:GetRepositoryPolicy", Resource: !GetAtt Repository.Arn}
          - {Effect: Allow, Action: "lambda:GetAccountSettings", Resource: "*"}

  SourcePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasSource
    Properties:
      Description: Read the images in the source bucket
      Roles: [!Ref WorkerRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:GetObject", "s3:ListBucket"]
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${SourceBucket}
              - !Sub arn:${AWS::Partition}:s3:::${SourceBucket}/*

  MapLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-map
      RetentionInDays: 7

  MapFunction:
    Type: AWS::Lambda::Function
    Condition: HasImage
    DependsOn: MapLogs
    Properties:
      FunctionName: !Sub ${AWS::StackName}-map
      PackageType: Image
      Code:
        ImageUri: !Sub ${Repository.RepositoryUri}:${ImageTag}
      Architectures: [!Ref Architecture]
      Role: !GetAtt WorkerRole.Arn
      Environment: {Variables: {FLARELESS_PACKAGES: !Ref Packages}}
      MemorySize: 1769
      Timeout: 90
      ReservedConcurrentExecutions: !If [Reserves, !Ref Concurrency, !Ref AWS::NoValue]

  MapEvents:
    Type: AWS::Lambda::EventInvokeConfig
    Condition: HasImage
    Properties:
      FunctionName: !Ref MapFunction
      Qualifier: $LATEST
      MaximumRetryAttempts: 0
      MaximumEventAgeInSeconds: 60
      DestinationConfig:
        OnFailure:
          Destination: !Sub arn:${AWS::Partition}:s3:::${AWS::StackName}-${AWS::AccountId}-${AWS::Region}

  ReduceLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-reduce
      RetentionInDays: 7

  ReduceFunction:
    Type: AWS::Lambda::Function
    Condition: HasImage
    DependsOn: ReduceLogs
    Properties:
      FunctionName: !Sub ${AWS::StackName}-reduce
      PackageType: Image
      Code:
        ImageUri: !Sub ${Repository.RepositoryUri}:${ImageTag}
      Architectures: [!Ref Architecture]
      Role: !GetAtt WorkerRole.Arn
      Environment: {Variables: {FLARELESS_PACKAGES: !Ref Packages}}
      MemorySize: !Ref ReduceMemory
      Timeout: 900

  ReduceEvents:
    Type: AWS::Lambda::EventInvokeConfig
    Condition: HasImage
    Properties:
      FunctionName: !Ref ReduceFunction
      Qualifier: $LATEST
      MaximumRetryAttempts: 0
      MaximumEventAgeInSeconds: 60
      DestinationConfig:
        OnFailure:
          Destination: !Sub arn:${AWS::Partition}:s3:::${AWS::StackName}-${AWS::AccountId}-${AWS::Region}

Outputs:
  BillingAlert:
    Description: Set through the Budgets API, since many regions have no such resource
    Value: !Sub ${AlertEmail} at ${AlertDollars} USD a month
  Store:
    Value: !Sub s3://${AWS::StackName}-${AWS::AccountId}-${AWS::Region}/store
  Repository:
    Value: !GetAtt Repository.RepositoryUri
  DriverPolicy:
    Value: !Ref DriverPolicy
